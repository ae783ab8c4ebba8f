// Whose goldens are whose. Several suites and trainers may share a golden folder, so each golden
// lists the case files that use it, and each trainer's subfolder names its manifest.
#pragma once

#include <optional>
#include <vector>

#include "harness/base/environment.h"
#include "harness/plan/case.h"

namespace fp8check {

class GoldenOwners {
 public:
  // `folder` stands for each case file's own golden folder.
  GoldenOwners(std::optional<Path> folder, const Environment& environment);

  // InputError where the goldens of two manifests would lie in one subfolder.
  void require_one_manifest_each(const std::vector<Case>& cases) const;

  // Enters these cases in the stored goldens that they use, and gives how many files changed. A
  // golden of an earlier version is left as it is, unless `upgrade` is set.
  int enter(const std::vector<Case>& cases, bool upgrade) const;

  struct Unused {
    std::vector<Path> orphans;  // recorded for these cases' files, which no longer use them
    std::vector<Path> unknown;  // of these cases' trainers, and of a version that names no user
  };
  // `cases` must hold every case of its files.
  Unused unused(const std::vector<Case>& cases) const;

 private:
  Path folder_of(const CaseFile& file) const { return folder_.value_or(file.golden_folder()); }
  // The stored goldens of this case, on any device and platform.
  std::set<Path> stored_for(const Case& subject) const;
  std::set<Path> stored_for_file(const std::shared_ptr<const CaseFile>& file) const;
  // Whether the name under which its goldens lie is only that of a user's file.
  bool is_named_by_file(const Manifest& manifest) const;

  std::optional<Path> folder_;
  Environment environment_;
};

// The case of `file` with this id. Throws InputError.
Case case_with_id(const Path& file, const std::string& id, const Path& home);

}  // namespace fp8check
