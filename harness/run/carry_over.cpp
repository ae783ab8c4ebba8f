#include "harness/run/carry_over.h"

#include <map>

namespace fp8check {
namespace {

std::optional<std::string> what_differs(const Results& last, const Results& next) {
  const auto differs = [&](const char* key) {
    return last.origin.value(key, Json()) != next.origin.value(key, Json());
  };
  const Json arguments = last.origin.value("arguments", Json());
  if (arguments.is_array() && !arguments.empty() && arguments[0] == "golden") {
    return "it made goldens, and was not held to them";
  }
  if (last.shard.selection != next.shard.selection || last.shard.index != next.shard.index) {
    return "it had other cases";
  }
  if (differs("options") || last.labels != next.labels) return "it had other flags";
  if (differs("commit")) return "it was of another commit";
  if (last.origin.contains("inputs") && differs("inputs"))
    return "its case files or manifests have changed since";
  // Results of a dirty checkout need not have the digest.
  const bool has_digest = last.origin.contains("changes");
  if (differs("dirty") || (has_digest && differs("changes"))) return "files have changed since";
  return std::nullopt;
}

}  // namespace

std::vector<Case> carry_over(const Path& folder, std::vector<Case> cases, Results& results) {
  Results last = read_results(folder);
  if (last.complete) {
    throw InputError(
        {display_path(folder)}, "that run has finished, so nothing is left to continue",
        "leave --continue out to run again, or see its verdict with `fp8check report`");
  }
  if (const auto difference = what_differs(last, results)) {
    throw InputError({display_path(folder)}, "that run cannot be continued: " + *difference,
                     "repeat its command line with --continue, or start afresh without the flag");
  }
  results.files.merge(last.files);
  std::map<std::string, CaseResult*> finished;
  for (CaseResult& result : last.cases) {
    if (result.outcome != Outcome::kNotRun) finished[result.id] = &result;
  }
  std::erase_if(cases, [&](const Case& subject) {
    const auto found = finished.find(subject.id);
    if (found == finished.end() || found->second->config != subject.config) return false;
    results.cases.push_back(std::move(*found->second));
    return true;
  });
  for (CaseResult& support : last.support) {
    if (support.outcome == Outcome::kFail) results.support.push_back(std::move(support));
  }
  return cases;
}

}  // namespace fp8check
