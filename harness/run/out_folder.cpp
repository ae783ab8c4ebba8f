#include "harness/run/out_folder.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "harness/base/error.h"
#include "harness/launch/locks.h"
#include "harness/report/results.h"

namespace fp8check {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDefaultRoot = "fp8check-out";
constexpr std::string_view kLockName = ".fp8check-lock";  // also marks a folder as ours
constexpr size_t kRunsKept = 5;

void remove_old_runs() {
  std::vector<Path> runs;
  std::error_code raced;  // another run may be doing the same
  for (const auto& entry : fs::directory_iterator(kDefaultRoot, raced)) {
    if (entry.path().filename().string().starts_with("run-") &&
        fs::exists(entry.path() / "results.json", raced) &&
        fs::exists(entry.path() / kLockName, raced)) {
      runs.push_back(entry.path());
    }
  }
  std::sort(runs.begin(), runs.end());
  for (size_t i = 0; i + kRunsKept <= runs.size(); ++i) {
    try {
      if (const Descriptor idle = try_lock(runs[i] / kLockName)) fs::remove_all(runs[i], raced);
    } catch (const std::system_error&) {
      continue;  // it is gone already
    }
  }
}

Path new_default_folder() {
  const Path root(kDefaultRoot);
  write_file(root / ".gitignore", "*\n");
  remove_old_runs();
  const std::string stamp = fmt::format("run-{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
  std::string name = stamp;
  for (int attempt = 2; !fs::create_directory(root / name); ++attempt) {
    name = fmt::format("{}-{}", stamp, attempt);
  }
  fs::create_directory_symlink(name, root / name / "latest");
  fs::rename(root / name / "latest", root / "latest");
  return root / name;
}

// As an artifact has them, which lacks the hidden lock.
bool holds_results(const Path& folder) {
  try {
    read_results(folder);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void refuse_foreign_content(const Path& folder) {
  if (fs::exists(folder / kLockName)) return;
  for (const std::string_view name : {"runs", "candidates", "results.json"}) {
    if (!fs::exists(folder / name) || (name == "results.json" && holds_results(folder))) continue;
    throw InputError(
        {display_path(folder)},
        fmt::format("`{}` in this folder is not from fp8check, which would replace it", name),
        "give --out a new or empty folder");
  }
}

}  // namespace

OutFolder::OutFolder(const std::optional<Path>& wanted, bool keep) {
  try {
    path_ = fs::absolute(wanted ? *wanted : new_default_folder());
    fs::create_directories(path_);
    path_ = fs::canonical(path_);
    refuse_foreign_content(path_);
    lock_ = try_lock(path_ / kLockName);
    if (lock_ && !keep) {
      for (const char* name : {"results.json", "runs", "candidates"}) fs::remove_all(path_ / name);
    }
  } catch (const std::system_error& error) {
    throw InputError({wanted.value_or(kDefaultRoot).string()},
                     "results cannot be written here: " + error.code().message(),
                     "give --out a folder that you can write to");
  }
  if (!lock_) {
    throw InputError({display_path(path_)}, "another fp8check run is writing to this folder",
                     "give --out another one, or leave the flag out");
  }
}

Path OutFolder::previous(const std::optional<Path>& wanted) {
  Path folder = wanted.value_or(Path(kDefaultRoot) / "latest");
  if (!fs::exists(folder / "results.json")) {
    throw InputError({display_path(folder)}, "there are no results of an earlier run here",
                     "name that run's folder with --out");
  }
  return folder;
}

}  // namespace fp8check
