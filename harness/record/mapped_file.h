// Reading the files that a run left, which may be large.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "harness/base/files.h"

namespace fp8check {

// A regular file, mapped read-only. InputError for anything else.
class MappedFile {
 public:
  // A file of fewer than `copy_below` bytes is read into memory, and takes no mapping.
  explicit MappedFile(const Path& path, size_t copy_below = 0);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const {
    return start_ != nullptr ? std::string_view(static_cast<const char*>(start_), size_) : copy_;
  }

 private:
  void* start_ = nullptr;
  size_t size_ = 0;
  std::string copy_;
};

// `path` itself unless it is a folder, or else the regular files below it, in order. InputError for
// a folder that cannot be walked.
std::vector<Path> files_at(const Path& path);

// Lines end in LF, CRLF or CR, and are numbered from 1. A byte-order mark is skipped.
using LineVisitor = std::function<void(std::string_view line, int number)>;
void for_each_line(std::string_view text, const LineVisitor& visit);
// Streams the file. One that was saved as UTF-16 is converted first.
void for_each_line_of(const Path& path, const LineVisitor& visit);

}  // namespace fp8check
