#include "harness/report/artifact.h"

#include <algorithm>

namespace fp8check {
namespace {

constexpr int kDeepestResults = 3;

void collect_results(const Path& folder, int depth, std::vector<Path>& found) {
  if (std::filesystem::exists(folder / "results.json")) {
    found.push_back(folder);
  } else if (depth < kDeepestResults) {
    for (const auto& entry : std::filesystem::directory_iterator(
             folder, std::filesystem::directory_options::skip_permission_denied)) {
      if (entry.is_directory()) collect_results(entry.path(), depth + 1, found);
    }
  }
}

}  // namespace

std::optional<Path> file_inside(const Path& folder, const Path& relative) {
  if (relative.is_absolute() || is_in("..", relative)) {
    return std::nullopt;
  }
  std::error_code error;
  const Path file = std::filesystem::canonical(folder / relative, error);
  if (error || !std::filesystem::is_regular_file(file, error)) return std::nullopt;
  const Path below = file.lexically_relative(std::filesystem::canonical(folder, error));
  if (error || below.empty() || *below.begin() == "..") return std::nullopt;
  return file;
}

Strings logs_of(const CaseResult& result) {
  Strings logs;
  for (const PhaseResult& phase : result.phases)
    logs.insert(logs.end(), phase.logs.begin(), phase.logs.end());
  return logs;
}

Path results_folder(const Path& path) {
  if (std::filesystem::is_directory(path)) return path;
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::vector<Path> find_results(const Path& path) {
  if (path.extension() == ".zip" && std::filesystem::is_regular_file(path)) {
    throw InputError({display_path(path)}, "this artifact is still packed",
                     "unpack it with `unzip -d artifact " + shell_quote(path.string()) +
                         "`, and give that folder");
  }
  if (std::filesystem::is_regular_file(path)) return {path};
  std::vector<Path> found;
  if (std::filesystem::is_directory(path)) collect_results(path, 0, found);
  if (found.empty()) {
    throw InputError({display_path(path)}, "there is no results.json here",
                     "give the folder that `fp8check run --out` wrote, or an unpacked artifact");
  }
  std::sort(found.begin(), found.end());
  return found;
}

}  // namespace fp8check
