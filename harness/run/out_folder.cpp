#include "harness/run/out_folder.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <vector>

#include "harness/base/error.h"
#include "harness/checks/golden/golden_file.h"
#include "harness/launch/locks.h"
#include "harness/launch/run_folder.h"
#include "harness/report/results.h"

namespace fp8check {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDefaultRoot = "fp8check-out";
constexpr std::string_view kLockName = ".fp8check-lock";
constexpr size_t kRunsKept = 5;

// A file at the top of the folder, and text near its start that only ours has. Nothing else tells
// whose it is in an unpacked artifact, or after another program wrote over ours.
struct OwnFile {
  std::string_view name;
  std::string_view mark;
};

constexpr std::array kOwnFiles{
    OwnFile{"junit.xml", "<testsuites name=\"fp8check\""}, OwnFile{"summary.md", "## fp8check: "},
    OwnFile{"report.html", "<title>fp8check: "},           OwnFile{"explore.json", "\"drawn\": "},
    OwnFile{"shrink.json", "\"experiments\": "},
};

bool has_mark(const Path& path, std::string_view mark) {
  constexpr size_t kStart = 2048;
  std::string start(kStart, '\0');
  std::ifstream(path).read(start.data(), kStart);
  return start.find(mark) != std::string::npos;
}

bool holds_results(const Path& folder) {
  try {
    read_results(folder);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

bool is_there(const Path& path) {
  return fs::exists(fs::symlink_status(path));
}

[[noreturn]] void refuse_foreign(const Path& path) {
  throw InputError({display_path(path)}, "this is not from fp8check, which would replace it",
                   "move it away, or give --out a new or empty folder");
}

// As file_name_for() makes them.
bool is_run_name(const std::string& name) {
  constexpr size_t kDigits = 12;
  return name.size() > kDigits && name[name.size() - kDigits - 1] == '-' &&
         name.find_first_not_of("0123456789abcdef", name.size() - kDigits) == std::string::npos;
}

std::vector<Path> entries_of(const Path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), fs::directory_iterator()};
}

// Whatever a user added stays, with the folders around it.
void clear_output(const Path& folder) {
  for (const OwnFile& file : kOwnFiles) {
    if (has_mark(folder / file.name, file.mark)) fs::remove(folder / file.name);
  }
  for (const Path& run : entries_of(folder / "runs")) {
    if (fs::is_symlink(run)) continue;
    if (fs::exists(run / kLockName)) {  // of an experiment, or of one case of `repro`
      OutFolder::remove(run);
    } else if (is_run_name(run.filename())) {
      clear_run_folder(run);
    }
  }
  remove_if_empty(folder / "runs");
  if (!holds_results(folder)) return;
  for (const Path& trainer : entries_of(folder / "candidates")) {
    for (const Path& candidate : entries_of(trainer)) {
      if (is_golden_file(candidate)) fs::remove(candidate);
    }
    remove_if_empty(trainer);
  }
  remove_if_empty(folder / "candidates");
  fs::remove(folder / "results.json");
}

void remove_old_runs() {
  std::vector<Path> runs = entries_of(kDefaultRoot);
  std::erase_if(runs, [](const Path& run) {
    std::error_code raced;  // another run may be doing the same
    return !run.filename().string().starts_with("run-") ||
           !fs::exists(run / "results.json", raced) || !fs::exists(run / kLockName, raced);
  });
  std::sort(runs.begin(), runs.end());
  for (size_t i = 0; i + kRunsKept <= runs.size(); ++i) {
    try {
      if (const Descriptor idle = try_lock(runs[i] / kLockName)) OutFolder::remove(runs[i]);
    } catch (const std::system_error&) {
      continue;  // it is gone already
    }
  }
}

Path new_default_folder() {
  const Path root(kDefaultRoot);
  if (is_there(root / "latest") && !fs::is_symlink(root / "latest"))
    refuse_foreign(root / "latest");
  if (!is_there(root / ".gitignore")) write_file(root / ".gitignore", "*\n");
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

}  // namespace

OutFolder::OutFolder(const std::optional<Path>& wanted, bool keep) {
  try {
    path_ = fs::absolute(wanted ? *wanted : new_default_folder());
    fs::create_directories(path_);
    path_ = fs::canonical(path_);
    refuse_foreign_files(path_);
    lock_ = try_lock(path_ / kLockName);
    if (lock_ && !keep) clear_output(path_);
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

void OutFolder::refuse_foreign_files(const Path& folder) {
  for (const OwnFile& file : kOwnFiles) {
    const Path path = folder / file.name;
    if (is_there(path) && !has_mark(path, file.mark)) refuse_foreign(path);
  }
  if (is_there(folder / "runs") && !fs::is_directory(folder / "runs"))
    refuse_foreign(folder / "runs");
  if (holds_results(folder)) return;
  for (const char* name : {"results.json", "candidates"}) {
    if (is_there(folder / name)) refuse_foreign(folder / name);
  }
}

void OutFolder::remove(const Path& folder) {
  clear_output(folder);
  fs::remove(folder / kLockName);
  remove_if_empty(folder);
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
