#include "harness/cli/run_chosen.h"

#include <algorithm>
#include <unordered_set>

#include "harness/diagnose/pinpoint.h"
#include "harness/plan/case_id.h"
#include "harness/run/carry_over.h"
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
