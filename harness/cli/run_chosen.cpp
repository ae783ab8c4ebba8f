#include "harness/cli/run_chosen.h"

#include <algorithm>
#include <unordered_set>

#include "harness/diagnose/pinpoint.h"
#include "harness/plan/case_id.h"
#include "harness/run/carry_over.h"
#include "harness/run/case_results.h"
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
  for (const std::string& label : flags.labels) {
    const auto [entry, is_new] = results.labels.insert(parse_assignment(label, "--label"));
    if (!is_new)
      throw InputError({"--label"}, "`" + entry->first + "` is set twice", "keep one of them");
  }
  for (const ExpansionSummary& file : chosen.listing.files)
    results.invalid_rows += file.invalid_rows();
  results.origin["inputs"] = digest_of_inputs(chosen.listing.cases);
  for (const CaseFile* file : chosen.compared_in_other_shards) {
    FileResult& entry = results.files[display_path(file->path)] = describe_file(*file);
    entry.compared_in_other_shards = true;
  }
  return results;
}

void refuse_axes_that_nothing_compares(const std::vector<Case>& cases, const RunOptions& options) {
  Problems problems;
  for (const Case& subject : cases) {
    const bool has_goldens = subject.file->golden;
    if (has_goldens && options.goldens != GoldenMode::kOff) continue;
    problems.attempt([&] { require_parallel_axes_reset(subject, has_goldens); });
  }
  problems.throw_if_any();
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
  if (shard.count == 1) return chosen;
  std::map<const CaseFile*, int> elsewhere;  // cases that have a baseline or twin
  for (const Case& subject : cases)
    elsewhere[subject.file.get()] += may_be_compared(subject) ? 1 : 0;
  cases = take_shard(std::move(cases), shard, options.durations);
  for (const Case& subject : cases)
    elsewhere[subject.file.get()] -= may_be_compared(subject) ? 1 : 0;
  for (const Case& subject : cases) {
    if (elsewhere[subject.file.get()] > 0)
      chosen.compared_in_other_shards.insert(subject.file.get());
  }
  return chosen;
}

Finished run_chosen(const Chosen& chosen, const RunFlags& flags, RunOptions options,
                    const Host& host, const Invocation& invocation) {
  refuse_axes_that_nothing_compares(chosen.listing.cases, options);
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
  options.workers = make_worker_pool(options, host);  // they stay warm for the runs after a failure
  const auto progress = terminal_progress(invocation.out, invocation.environment);
  results = run_plan(plan, options, host, *progress, std::move(results));
  if (!flags.no_pinpoint) {
    pinpoint_failures(results, chosen.listing.cases, flags.shrinks ? flags.budget : 0, options,
                      host, *progress);
  }
  return {std::move(results), out.path()};
}

}  // namespace fp8check
