#pragma once

#include <filesystem>
#include <fstream>

#include "base/safetensors.h"

namespace reference {

// One rank's rank-R.jsonl and its tensor files, as docs/record.md describes them.
class Record {
 public:
  Record(const std::filesystem::path& folder, int rank);

  void write(const char* type, nlohmann::json line);
  void flush();

  // Keeps a tensor for the step's file, and returns its key there. It must not change until then.
  std::string store(const Tensor& tensor);

  // Holds back a line that names stored tensors: the file is complete before a line points to it.
  void write_after_tensors(const char* type, nlohmann::json line);

  // Writes the step's file, and then those lines, with `step` and `file`.
  void write_tensors(int64_t step);

 private:
  std::filesystem::path stem_;
  std::ofstream file_;
  NamedTensors stored_;
  std::vector<std::pair<const char*, nlohmann::json>> held_back_;
};

// The record's spelling of a number, which need not be finite.
nlohmann::json record_number(double value);

}  // namespace reference
