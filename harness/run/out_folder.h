#pragma once

#include <optional>

#include "harness/base/files.h"

namespace fp8check {

// The folder of one run's results, locked against other runs while this exists.
class OutFolder {
 public:
  // `wanted` is --out; what an earlier run wrote there is removed, unless `keep` is set. Without
  // it, a new folder under fp8check-out/, which keeps the last few and links `latest` to the
  // newest.
  explicit OutFolder(const std::optional<Path>& wanted, bool keep = false);

  const Path& path() const { return path_; }

  // The last run's folder: `wanted`, or else `latest`.
  static Path previous(const std::optional<Path>& wanted);
  // InputError if a run or a report in `folder` would replace a file that fp8check did not write.
  static void refuse_foreign_files(const Path& folder);
  // Removes what fp8check wrote in `folder`, and the folder itself if nothing else is in it.
  static void remove(const Path& folder);

 private:
  Path path_;
  Descriptor lock_;
};

}  // namespace fp8check
