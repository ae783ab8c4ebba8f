#include <fmt/format.h>

#include <algorithm>

#include "harness/cases/discovery.h"
#include "harness/cli/run_chosen.h"
#include "harness/report/artifact.h"
#include "harness/report/reports.h"
#include "harness/run/golden_owners.h"
#include "harness/run/golden_store.h"

namespace fp8check {
namespace {

struct GoldenFlags {
  std::string action;
  RunFlags run;
  Strings artifacts;
  bool dry_run = false;
};

std::vector<std::shared_ptr<const CaseFile>> files_of(const std::vector<Case>& cases) {
  std::set<std::shared_ptr<const CaseFile>> files;
  for (const Case& subject : cases) files.insert(subject.file);
  return {files.begin(), files.end()};
}

void print_counts(const StoreCounts& counts, std::ostream& out) {
  out << fmt::format("{} recorded, {} replaced, {} not stored\n", counted(counts.added, "golden"),
                     counts.replaced, counts.withheld);
}

ExitCode store_from_new_run(const GoldenFlags& flags, const Host& host,
                            const Invocation& invocation) {
  const bool replace = flags.action == "accept";
  RunOptions options = flags.run.options();
  options.goldens = replace ? GoldenMode::kAccept : GoldenMode::kRecord;
  Chosen chosen = choose_cases(flags.run, options, host);
  std::erase_if(chosen.listing.cases, [](const Case& subject) { return !subject.file->golden; });
  if (chosen.listing.cases.empty()) {
    invocation.out << "No selected case uses a golden.\n";
    return kExitNothingRan;
  }
  const Finished finished = run_chosen(chosen, flags.run, options, host, invocation);
  print_report(finished.results, finished.folder, invocation.environment, invocation.out);
  if (finished.results.interrupted) return kExitInterrupted;
  const StoreCounts counts =
      store_candidates(finished.results, finished.folder, files_of(chosen.listing.cases),
                       options.golden_folder, replace, invocation.out);
  GoldenOwners(options.golden_folder, host.environment).enter(chosen.listing.cases, false);
  print_counts(counts, invocation.out);
  return exit_code(finished.results);
}

// The local case files that an artifact's cases came from.
Strings files_named_in(const Results& results) {
  std::set<std::string> files;
  for (const CaseResult& result : results.cases) {
    if (!result.golden.empty()) {
      const Path file(result.file);
      files.insert(file.is_relative() && std::filesystem::exists(file) ? file : file.stem());
    }
  }
  return {files.begin(), files.end()};
}

ExitCode store_from_artifacts(const GoldenFlags& flags, const Host& host,
                              const Invocation& invocation) {
  StoreCounts total;
  for (const Path artifact : flags.artifacts) {
    Results results = read_results(artifact);
    Selection selection = flags.run.selection;
    const bool narrows = !selection.targets.empty() || !selection.filters.empty();
    if (selection.targets.empty()) selection.targets = files_named_in(results);
    if (selection.targets.empty()) continue;
    const std::vector<Case> cases =
        select_cases(selection, host.machine, host.environment.home).cases;
    std::set<std::string> ids;
    for (const Case& subject : cases) ids.insert(subject.id);
    const auto files = files_of(cases);
    std::vector<Case> recorded;
    for (CaseResult& result : results.cases) {
      if (narrows && !ids.contains(result.id)) result.golden.clear();
      for (const auto& file : files) {
        if (result.golden.empty() || file->stem != Path(result.file).stem()) continue;
        recorded.push_back(case_with_id(file->path, result.id, host.environment.home));
      }
    }
    const GoldenOwners owners(flags.run.options().golden_folder, host.environment);
    owners.require_one_manifest_each(cases);
    const StoreCounts counts = store_candidates(results, results_folder(artifact), files,
                                                flags.run.options().golden_folder,
                                                flags.action == "accept", invocation.out);
    owners.enter(recorded, false);
    total = {total.added + counts.added, total.replaced + counts.replaced,
             total.withheld + counts.withheld};
  }
  print_counts(total, invocation.out);
  return total.withheld > 0 ? kExitFailed : kExitPassed;
}

// A golden folder serves every case file around it, not only those that were named.
std::vector<Case> cases_sharing_goldens(const Selection& selection, const Host& host) {
  const auto select = [&](const Strings& names, const Strings& sets) {
    return select_cases({.targets = names, .sets = sets}, host.machine, host.environment.home)
        .cases;
  };
  std::vector<Case> cases = select(selection.targets, selection.sets);
  std::set<Path> files;
  for (const auto& file : files_of(cases)) {
    files.insert(file->path);
    const Path root = file->golden_folder().parent_path();
    for (const Path& other :
         case_files_under(root == file->path.parent_path() ? root : root / "cases")) {
      if (root != file->path.parent_path() || other.parent_path() == root) files.insert(other);
    }
  }
  const std::vector<Case> as_written = select({files.begin(), files.end()}, {});
  cases.insert(cases.end(), as_written.begin(), as_written.end());
  return cases;
}

ExitCode prune_goldens(const GoldenFlags& flags, const Host& host, const Invocation& invocation) {
  const auto [orphans, unknown] = GoldenOwners(flags.run.options().golden_folder, host.environment)
                                      .unused(cases_sharing_goldens(flags.run.selection, host));
  for (const Path& path : unknown) {
    invocation.out << "kept     " << inert(display_path(path))
                   << ": it does not say which case it was recorded for\n";
  }
  for (const Path& orphan : orphans) {
    if (!flags.dry_run) std::filesystem::remove(orphan);
    invocation.out << (flags.dry_run ? "orphan   " : "removed  ") << inert(display_path(orphan))
                   << "\n";
  }
  invocation.out << counted(std::ssize(orphans), "golden") << " that no case uses\n";
  return flags.dry_run && !orphans.empty() ? kExitFailed : kExitPassed;
}

ExitCode upgrade_goldens(const GoldenFlags& flags, const Host& host, const Invocation& invocation) {
  const std::vector<Case> cases =
      select_cases(flags.run.selection, host.machine, host.environment.home).cases;
  const GoldenOwners owners(flags.run.options().golden_folder, host.environment);
  owners.require_one_manifest_each(cases);
  invocation.out << counted(owners.enter(cases, true), "golden") << " rewritten\n";
  return kExitPassed;
}

}  // namespace

Action define_golden(CLI::App& app) {
  const auto flags = std::make_shared<GoldenFlags>();
  app.add_option("action", flags->action,
                 "record: store the missing ones. accept: also replace those that differ. "
                 "prune: remove those that no case uses any more. "
                 "upgrade: rewrite those of an earlier version, with the same values")
      ->required()
      ->check(CLI::IsMember({"record", "accept", "prune", "upgrade"}));
  flags->run.declare_selection(app);
  app.add_option("--from", flags->artifacts,
                 "Take them from a run's results folder, and run nothing")
      ->allow_extra_args(false)
      ->type_name("ARTIFACT");
  app.add_flag("--dry-run", flags->dry_run,
               "For prune: only list them, and exit 1 if there are any");
  flags->run.declare_execution(app);
  return [flags](const Invocation& invocation) {
    const Host host = flags->run.host(invocation.environment);
    if (flags->action == "prune") return prune_goldens(*flags, host, invocation);
    if (flags->dry_run) {
      throw InputError({"--dry-run"}, "only `golden prune` takes this flag",
                       "`fp8check run` shows what differs, and stores nothing");
    }
    if (flags->action == "upgrade") return upgrade_goldens(*flags, host, invocation);
    return (flags->artifacts.empty() ? store_from_new_run : store_from_artifacts)(*flags, host,
                                                                                  invocation);
  };
}

}  // namespace fp8check
