#pragma once

#include <string>

#include "harness/base/files.h"
#include "harness/base/secrets.h"

namespace fp8check {

// A log file that keeps the first and the last `limit` bytes of what is appended. Secrets are
// taken out first, so that none reaches the disk, whole or cut.
class BoundedLog {
 public:
  BoundedLog(const Path& path, const Secrets& secrets, size_t limit = size_t{8} << 20U);

  void append(std::string_view text);
  // Writes the end, which is held in memory once the first part is full, and closes the file.
  void finish();

  size_t appended() const { return appended_; }
  // The errno for which output was lost; 0 if none was.
  int error() const { return error_; }

 private:
  void keep(std::string_view clean);
  void store(std::string_view text);

  Descriptor file_;
  StreamScrubber scrubber_;
  size_t limit_;
  size_t appended_ = 0;
  size_t scrubbed_ = 0;
  std::string tail_;
  int error_ = 0;
};

}  // namespace fp8check
