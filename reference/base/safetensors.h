#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/numerics.h"

namespace reference {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// Such as "F32".
std::string_view file_type_of(at::ScalarType type);

// `metadata` maps names to strings.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const nlohmann::json& metadata = nullptr);

class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path);

  std::string metadata(const std::string& name) const;
  bool has(const std::string& key) const { return header_.contains(key); }
  Tensor read(const std::string& key);

 private:
  [[noreturn]] void reject(const std::string& cause) const;

  std::filesystem::path path_;
  std::ifstream file_;
  nlohmann::json header_;
  uint64_t data_start_ = 0;
  uint64_t data_size_ = 0;
};

}  // namespace reference
