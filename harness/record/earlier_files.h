// Tells what a launch wrote at a path from what was there before it.
#pragma once

#include <sys/stat.h>

#include <map>
#include <memory>

#include "harness/base/files.h"

namespace fp8check {

class EarlierFiles {
 public:
  EarlierFiles() = default;
  // Notes the file at `path`, or those below it, and changes none.
  explicit EarlierFiles(const Path& path);

  // How many of the file's first bytes were there already: all if it was left alone or only
  // touched, some if it was appended to, and none if it is new or was written anew.
  size_t old_bytes(const Path& file) const;

 private:
  struct Unmap {
    void operator()(char* page) const;
  };
  struct File {
    struct stat status {};
    uint64_t digest = 0;
    // A private copy of the first page, with a byte changed. The kernel drops the copy when the
    // file is truncated, and nothing else shows that a file was written anew with the same bytes.
    std::unique_ptr<char, Unmap> page;
    char changed_byte = 0;
  };

  std::map<Path, File> files_;
};

}  // namespace fp8check
