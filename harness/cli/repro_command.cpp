#include <fmt/format.h>

#include "harness/cases/discovery.h"
#include "harness/cli/run_flags.h"
#include "harness/diagnose/experiment.h"
#include "harness/diagnose/repro.h"
#include "harness/report/artifact.h"
#include "harness/report/findings.h"
#include "harness/report/formats.h"
#include "harness/report/merge.h"
#include "harness/report/reports.h"
#include "harness/run/origin.h"
#include "harness/run/out_folder.h"

namespace fp8check {
namespace {

struct ReproFlags {
  std::string artifact;
  std::string id;
  std::string cases;
  RunFlags run;
};

class Reproduction {
 public:
  Reproduction(const ReproFlags& flags, const Invocation& invocation, const Results& theirs,
               const Path& out)
      : flags_(flags),
        theirs_(theirs),
        terminal_(invocation.out, invocation.environment),
        host_(flags.run.host(invocation.environment)),
        options_(flags.run.options()),
        ours_{.complete = true, .origin = describe_origin(invocation.arguments, options_, host_)} {
    options_.out = out;
    if (!flags.cases.empty()) {
      files_ = std::filesystem::is_directory(flags.cases) ? case_files_under(flags.cases)
                                                          : std::vector<Path>{flags.cases};
    }
  }

  // False once Ctrl-C came.
  bool attempt(const CaseResult& failure) {
    terminal_.line();
    terminal_.line(case_name(failure), Ink::kBold);
    terminal_.field("there", case_summary(failure));
    terminal_.stream().flush();
    try {
      rerun(failure);
    } catch (const InputError& error) {
      cannot(error.what());
      return true;
    }
    if (!ours_.interrupted) compare(failure, ours_.cases.back());
    return !ours_.interrupted;
  }

  // As `run` would exit, so that `git bisect run` can use it.
  ExitCode exit_status() const {
    if (ours_.interrupted) return kExitInterrupted;
    return fails_here_ ? kExitFailed : undecided_ ? kExitNothingRan : kExitPassed;
  }

 private:
  void rerun(const CaseResult& failure) {
    const Case subject = local_case(failure, results_folder(flags_.artifact), files_, host_);
    RunOptions options =
        options_like(failure, theirs_.origin_of(failure), subject, options_, host_);
    // Attempts may share a baseline, and each needs its folder fresh.
    const OutFolder attempt(options.out / fmt::format("runs/{}", ours_.cases.size() + 1));
    options.out = attempt.path();
    Progress silent;
    Results ran = run_plan(plan_cases({subject}, options, host_), options, host_, silent,
                           {.origin = ours_.origin});
    ours_.interrupted = ran.interrupted;
    ours_.cases.push_back(std::move(ran.cases.at(0)));
    page_ = options.out / "report.html";
  }

  void cannot(const std::string& reason) {
    undecided_ = true;
    terminal_.field("verdict", "cannot reproduce: " + reason, Ink::kYellow);
  }

  void compare(const CaseResult& failure, const CaseResult& result) {
    const Strings differing =
        differences(failure, theirs_.origin_of(failure), result, ours_.origin);
    terminal_.field("differs",
                    differing.empty() ? "nothing that was recorded" : join(differing, "\n"));
    if (result.outcome == Outcome::kUnsupported) return cannot(result.reason);
    const Failure here = leading_failure(result);
    const Recurrence recurrence = is_blocked(failure) && is_blocked(result)
                                      ? Recurrence::kSame
                                      : recurrence_of(failure, result);
    if (recurrence != Recurrence::kSame && lacks_golden(here)) return cannot(one_line(here));
    if (result.verdict.passed())
      return terminal_.field("verdict", "not reproduced: the case passes here", Ink::kGreen);

    fails_here_ = true;
    print_failures(result, terminal_);
    terminal_.field("run it", result.reproduce);
    terminal_.field("report", display_path(page_));
    const Failure there = leading_failure(failure);
    const bool same_place = there.step && here.step == there.step && here.tensor == there.tensor;
    terminal_.field("verdict",
                    recurrence != Recurrence::kSame
                        ? "not reproduced: the case fails in another way here"
                    : !same_place          ? "reproduced"
                    : there.tensor.empty() ? "reproduced, at the same step"
                                           : "reproduced, at the same step and tensor",
                    Ink::kRed);
  }

  const ReproFlags& flags_;
  const Results& theirs_;
  Terminal terminal_;
  Host host_;
  RunOptions options_;
  Results ours_;
  std::vector<Path> files_;
  Path page_;
  bool fails_here_ = false;
  bool undecided_ = false;
};

ExitCode reproduce(const ReproFlags& flags, const Invocation& invocation) {
  std::vector<Part> parts = read_parts({flags.artifact});
  for (const Part& part : parts) {
    std::error_code absent;
    if (!std::filesystem::equivalent(part.folder, flags.run.out, absent)) continue;
    throw InputError({"--out"}, "this is the artifact, which the run would replace",
                     "name another folder");
  }
  const Results theirs = merge_results(std::move(parts), std::nullopt);
  const std::vector<const CaseResult*> failures = failures_to_reproduce(theirs, flags.id);
  if (failures.empty()) {
    invocation.out << "No case failed in these results.\n";
    return kExitNothingRan;
  }
  const OutFolder out(flags.run.out_folder());
  Reproduction reproduction(flags, invocation, theirs, out.path());
  for (const CaseResult* failure : failures) {
    if (!reproduction.attempt(*failure)) break;
  }
  return reproduction.exit_status();
}

}  // namespace

Action define_repro(CLI::App& app) {
  const auto flags = std::make_shared<ReproFlags>();
  app.add_option("artifact", flags->artifact, "The results of another run, unpacked")
      ->type_name("DIR")
      ->required();
  app.add_option("id", flags->id, "The case to rerun; by default one of each cause")
      ->type_name("ID");
  app.add_option("--cases", flags->cases, "Where this checkout has the case file")
      ->check(CLI::ExistingPath);
  flags->run.declare_repeat(app);
  flags->run.declare_execution(app);
  return [flags](const Invocation& invocation) { return reproduce(*flags, invocation); };
}

}  // namespace fp8check
