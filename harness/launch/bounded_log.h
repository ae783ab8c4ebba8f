#pragma once

#include <string>

#include "harness/base/files.h"

namespace fp8check {

// A log file that keeps the first and the last `limit` bytes of what is appended.
class BoundedLog {
 public:
  explicit BoundedLog(const Path& path, size_t limit = size_t{8} << 20U);

  void append(std::string_view text);
  // Writes the end, which is held in memory once the first part is full, and closes the file.
  void finish();

  size_t appended() const { return appended_; }
  // Why output was lost, such as a full disk; empty if none was.
  const std::string& error() const { return error_; }

 private:
  void store(std::string_view text);

  Descriptor file_;
  size_t limit_;
  size_t appended_ = 0;
  std::string tail_;
  std::string error_;
};

}  // namespace fp8check
