#include "harness/launch/run_folder.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "harness/launch/fork_server.h"

namespace fp8check {
namespace {

// All that is written in a run's folder. The trainer's own folders go whole.
constexpr std::array kWrittenByARun{
    "scratch",       "phase-[0-9]*/out", "phase-[0-9]*/*config.json", "phase-[0-9]*/*.log",
    "attempt-[0-9]", kUnscrubbedMark};

void clear_below(const Path& root, const Path& folder) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    const std::string name = entry.path().lexically_relative(root).string();
    const auto matches = [&](const char* pattern) {
      return fnmatch(pattern, name.c_str(), FNM_PATHNAME) == 0;
    };
    if (std::ranges::any_of(kWrittenByARun, matches)) {
      std::filesystem::remove_all(entry.path());
    } else if (matches("phase-[0-9]*") && !entry.is_symlink()) {
      clear_below(root, entry.path());
    }
  }
  remove_if_empty(folder);
}

}  // namespace

void clear_run_folder(const Path& folder) {
  clear_below(folder, folder);
}

Path set_aside_attempt(const Path& folder, size_t number) {
  Path kept = folder / ("attempt-" + std::to_string(number));
  std::filesystem::create_directory(kept);
  for (const Path& entry : std::vector<Path>(std::filesystem::directory_iterator(folder), {})) {
    const std::string name = entry.filename().string();
    if (name == "scratch" || name == kUnscrubbedMark || name.starts_with("phase-"))
      std::filesystem::rename(entry, kept / name);
  }
  return kept;
}

void remove_if_empty(const Path& folder) {
  rmdir(folder.c_str());
}

}  // namespace fp8check
