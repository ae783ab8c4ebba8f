#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>

namespace reference {

// One rank's rank-R.jsonl, as docs/record.md describes it.
class Record {
 public:
  Record(const std::filesystem::path& folder, int rank);

  void write(const char* type, nlohmann::json line);
  void flush();

  std::filesystem::path tensor_file(int64_t step) const;

 private:
  std::filesystem::path stem_;
  std::ofstream file_;
};

// The record's spelling of a number, which need not be finite.
nlohmann::json record_number(double value);

}  // namespace reference
