#include <algorithm>
#include <unordered_set>

#include "harness/cli/run_flags.h"
#include "harness/diagnose/pinpoint.h"
#include "harness/plan/case_id.h"
#include "harness/run/origin.h"
#include "harness/run/out_folder.h"

namespace fp8check {
namespace {

Listing last_failures(Selection selection, const Results& last, const Host& host) {
  std::unordered_set<std::string> ids;
  Strings targets;
  for (const CaseResult& result : last.cases) {
    if (!fails_run(result.outcome, false)) continue;
    ids.insert(result.id);
    targets.push_back(result.axes.empty() ? result.file : target_in_folder(result.file, result.id));
  }
  if (ids.empty()) return {};
  const bool narrows = !selection.targets.empty();
  if (!narrows) selection.targets = targets;
  Listing listing = select_cases(selection, host.machine, host.environment.home);
  if (narrows)
    std::erase_if(listing.cases, [&](const Case& next) { return !ids.contains(next.id); });
  return listing;
}

Results results_header(const Chosen& chosen, const RunFlags& flags, const RunOptions& options,
                       const Host& host, const Invocation& invocation) {
  Results results{.strict = flags.strict == 0 ? host.environment.in_ci() : flags.strict > 0,
                  .shard = chosen.shard,
                  .origin = describe_origin(invocation.arguments, options, host)};
  for (const std::string& label : flags.labels)
    results.labels.insert(parse_assignment(label, "--label"));
  for (const ExpansionSummary& file : chosen.listing.files)
    results.invalid_rows += file.invalid_rows();
  return results;
}

// Moves the cases that `last` finished into `results`, and returns the others.
std::vector<Case> carry_over(const Path& folder, std::vector<Case> cases, Results& results) {
  Results last = read_results(folder);
  const auto differs = [&](const char* key) {
    return last.origin.value(key, Json()) != results.origin.value(key, Json());
  };
  if (last.shard.selection != results.shard.selection || last.shard.index != results.shard.index ||
      differs("commit") || differs("options")) {
    throw InputError({display_path(folder)},
                     "that run had other cases, other flags or another commit",
                     "repeat its command line with --continue, or start afresh without the flag");
  }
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

}  // namespace

Chosen choose_cases(const RunFlags& flags, const RunOptions& options, const Host& host) {
  const ShardChoice shard = ShardChoice::parse(flags.shard);
  Chosen chosen{flags.failed
                    ? last_failures(flags.selection,
                                    read_results(OutFolder::previous(flags.out_folder())), host)
                    : select_cases(flags.selection, host.machine, host.environment.home)};
  std::vector<Case>& cases = chosen.listing.cases;
  chosen.shard = {shard.index, shard.count, selection_digest(cases, options.durations)};
  cases = take_shard(std::move(cases), shard, options.durations);
  return chosen;
}

Finished run_chosen(const Chosen& chosen, const RunFlags& flags, RunOptions options,
                    const Host& host, const Invocation& invocation) {
  Results results = results_header(chosen, flags, options, host, invocation);
  std::optional<Path> wanted = flags.out_folder();
  std::vector<Case> undone;
  if (flags.resume) {
    wanted = OutFolder::previous(wanted);
    undone = carry_over(*wanted, chosen.listing.cases, results);
  }
  const Plan plan = plan_cases(flags.resume ? undone : chosen.listing.cases, options, host);
  const OutFolder out(wanted, flags.resume);
  options.out = out.path();
  const auto progress = terminal_progress(invocation.out, invocation.environment);
  results = run_plan(plan, options, host, *progress, std::move(results));
  if (!flags.no_pinpoint)
    pinpoint_failures(results, chosen.listing.cases, options, host, *progress);
  return {std::move(results), out.path()};
}

}  // namespace fp8check
