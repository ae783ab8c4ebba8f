// Reading the files that a run left, which may be large.
#pragma once

#include <functional>
#include <optional>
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

// What a file holds, however it was saved: gzipped, or as UTF-16. A plain one is only mapped.
class SavedFile {
 public:
  // A pipe is read to its end, so only a user's own argument may be one.
  explicit SavedFile(const Path& path, bool may_be_pipe = false);

  std::string_view bytes() const { return mapped_ ? mapped_->bytes() : decoded_; }

 private:
  std::optional<MappedFile> mapped_;
  std::string decoded_;
};

// `path` itself unless it is a folder, or else the regular files below it, in order. InputError for
// a folder that cannot be walked.
std::vector<Path> files_at(const Path& path);

// Lines end in LF, CRLF or CR, and are numbered from 1. A byte-order mark is skipped.
using LineVisitor = std::function<void(std::string_view line, int number)>;
void for_each_line(std::string_view text, const LineVisitor& visit);
void for_each_line_of(const Path& path, const LineVisitor& visit);

}  // namespace fp8check
