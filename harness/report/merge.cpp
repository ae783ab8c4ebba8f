#include "harness/report/merge.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "harness/report/artifact.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

namespace fs = std::filesystem;

// Shards belong together if they have the same labels and split the same selection the same way.
auto family_of(const Results& results) {
  return std::tuple(results.labels, results.shard.selection, results.shard.count);
}

std::string labels_suffix(const Variables& labels) {
  return case_name({.labels = labels});
}

Strings missing_shards(const std::vector<Part>& parts) {
  std::map<decltype(family_of({})), std::set<int>> families;
  for (const Part& part : parts) families[family_of(part.results)].insert(part.results.shard.index);
  Strings missing;
  for (const auto& [family, present] : families) {
    const auto& [labels, selection, count] = family;
    const auto rivals =
        std::count_if(families.begin(), families.end(), [&, &own = family](const auto& other) {
          return std::get<0>(other.first) == std::get<0>(own) &&
                 std::get<2>(other.first) == std::get<2>(own);
        });
    for (int index = 1; index <= count; ++index) {
      if (present.contains(index)) continue;
      missing.push_back(fmt::format(
          "shard {} of {}{}{}", index, count, labels_suffix(labels),
          rivals > 1 ? " (the shards given are of different selections or splits)" : ""));
    }
  }
  return missing;
}

// Shards of two commits prove neither.
Strings mixed_commits(const std::vector<Part>& parts) {
  std::map<decltype(family_of({})), std::set<std::string>> families;
  for (const Part& part : parts) {
    const Json commit = part.results.origin.value("commit", Json());
    if (commit.is_string()) families[family_of(part.results)].insert(value_text(commit));
  }
  Strings missing;
  for (const auto& [family, commits] : families) {
    const auto& [labels, selection, count] = family;
    if (count == 1 || commits.size() == 1) continue;
    missing.push_back(fmt::format("all {} shards{} of one commit: those given are of {}", count,
                                  labels_suffix(labels),
                                  join({commits.begin(), commits.end()}, " and ")));
  }
  return missing;
}

void refuse_repeats(const std::vector<Part>& parts) {
  std::map<std::tuple<std::string, std::string, std::string>, const Part*> seen;
  for (const Part& part : parts) {
    for (const CaseResult& result : part.results.cases) {
      const auto [earlier, added] =
          seen.try_emplace({case_name(result), result.device, result.transport}, &part);
      if (added) continue;
      throw InputError(
          {display_path(part.folder)},
          fmt::format("{} is also in {}", case_name(result), display_path(earlier->second->folder)),
          "give each shard once, and run each environment with its own --label KEY=VALUE");
    }
  }
}

void copy_into(const Path& from, const Path& to) {
  fs::create_directories(to.parent_path());
  if (!fs::exists(to) || !fs::equivalent(from, to))
    fs::copy_file(from, to, fs::copy_options::overwrite_existing);
}

// Moves the files of one part's cases to the merged folder.
class Relocation {
 public:
  explicit Relocation(Path folder) : folder_(std::move(folder)) {}

  void apply(CaseResult& result, const Path& source) {
    const Path home = Path("parts") / std::to_string(result.part + 1);
    for (PhaseResult& phase : result.phases) {
      for (std::string& log : phase.logs) {
        if (const auto file = file_inside(source, log)) copy_into(*file, folder_ / home / log);
        log = (home / log).string();
      }
    }
    if (!result.folder.empty()) result.folder = (home / result.folder).string();
    if (!result.golden.empty() && !keep_candidate(source, Path("candidates") / result.golden))
      result.golden.clear();
  }

 private:
  // Where several parts left a candidate for one golden, the first is kept.
  bool keep_candidate(const Path& source, const Path& relative) {
    const std::optional<Path> file = file_inside(source, relative);
    if (file && candidates_.insert(relative).second) copy_into(*file, folder_ / relative);
    return file.has_value();
  }

  Path folder_;
  std::set<Path> candidates_;
};

// Each shard runs the baselines that it needs. One copy stays, a failed one if there is one.
void drop_repeated_support(Results& merged) {
  std::set<std::string> seen;
  for (const CaseResult& result : merged.cases) seen.insert(case_name(result));
  std::stable_partition(merged.support.begin(), merged.support.end(),
                        [](const CaseResult& result) { return result.outcome == Outcome::kFail; });
  std::erase_if(merged.support,
                [&](const CaseResult& result) { return !seen.insert(case_name(result)).second; });
}

void merge_summary(Results& merged, const Results& part) {
  merged.complete = merged.complete && part.complete;
  merged.interrupted = merged.interrupted || part.interrupted;
  merged.strict = merged.strict || part.strict;
  merged.invalid_rows = std::max(merged.invalid_rows, part.invalid_rows);
  merged.seconds = std::max(merged.seconds, part.seconds);
  for (const auto& [path, file] : part.files) {
    merged.files[path] = {file.is_crash_test, file.varied_keys};  // the other shards are here now
  }
  std::ranges::copy(part.allowed_missing, std::back_inserter(merged.allowed_missing));
  merged.missing.insert(merged.missing.end(), part.missing.begin(), part.missing.end());
  const std::vector<Json> origins =
      part.parts.empty() ? std::vector<Json>(1, part.origin) : part.parts;
  merged.parts.insert(merged.parts.end(), origins.begin(), origins.end());
  std::erase_if(merged.labels, [&](const auto& label) {
    return !part.labels.contains(label.first) || part.labels.at(label.first) != label.second;
  });
}

}  // namespace

std::vector<Part> read_parts(const std::vector<Path>& paths) {
  std::vector<Part> parts;
  for (const Path& path : paths) {
    for (const Path& found : find_results(path))
      parts.push_back({results_folder(found), read_results(found)});
  }
  return parts;
}

Results merge_results(std::vector<Part> parts, const std::optional<Path>& folder) {
  const auto order = [](const Part& part) {
    return std::tuple(family_of(part.results), part.results.shard.index);
  };
  std::stable_sort(parts.begin(), parts.end(),
                   [&](const Part& a, const Part& b) { return order(a) < order(b); });
  refuse_repeats(parts);

  Results merged{
      .complete = true, .labels = parts.at(0).results.labels, .origin = parts[0].results.origin};
  merged.missing = missing_shards(parts);
  std::ranges::copy(mixed_commits(parts), std::back_inserter(merged.missing));
  Relocation relocation(folder.value_or(""));
  for (Part& part : parts) {
    const size_t first_origin = merged.parts.size();
    merge_summary(merged, part.results);
    for (const auto list : {&Results::cases, &Results::support}) {
      for (CaseResult& result : part.results.*list) {
        result.part += first_origin;
        if (folder) relocation.apply(result, part.folder);
        (merged.*list).push_back(std::move(result));
      }
    }
  }
  drop_repeated_support(merged);
  return merged;
}

}  // namespace fp8check
