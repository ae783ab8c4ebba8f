#include <fmt/format.h>

#include "harness/cli/run_flags.h"
#include "harness/diagnose/shrink.h"
#include "harness/report/findings.h"
#include "harness/report/formats.h"
#include "harness/run/origin.h"
#include "harness/run/out_folder.h"

namespace fp8check {
namespace {

Case the_one_case(const RunFlags& flags, const Host& host) {
  const std::vector<Case> cases =
      select_cases(flags.selection, host.machine, host.environment.home).cases;
  if (cases.size() == 1) return cases[0];
  throw InputError(
      {join(flags.selection.targets, " ")},
      fmt::format("this names {}, and shrink takes one", counted(std::ssize(cases), "case")),
      "give the id of a failing case, as the report's `reproduce` line has it");
}

std::string change_text(const Case& before, const Case& after) {
  Strings changes;
  for (const auto& [key, value] : after.config.items()) {
    const Json old = before.config.value(key, Json());
    if (old != value)
      changes.push_back(fmt::format("{} {} -> {}", key, value_text(old), value_text(value)));
  }
  return join(changes, ", ");
}

void print_shrunk(const Shrinker& shrinker, const CaseResult& smallest, const Terminal& terminal) {
  terminal.line();
  terminal.line(fmt::format("SHRUNK in {}",
                            counted(static_cast<int64_t>(shrinker.experiments()), "experiment")),
                Ink::kBold);
  terminal.line();
  const std::string none = shrinker.undecided().empty()
                               ? "no option: it fails with all of them at their plain values"
                               : "not found";
  terminal.field("trigger", shrinker.trigger().empty() ? none : join(shrinker.trigger(), " and "),
                 Ink::kBold);
  if (!shrinker.undecided().empty()) {
    terminal.field("undecided",
                   join(shrinker.undecided(), ", ") +
                       "\nwithout these, runs were invalid, had no golden or failed another way,"
                       "\nor the smallest case passed and the original did not",
                   Ink::kYellow);
  }
  if (shrinker.ran_out())
    terminal.field("stopped early", "a larger --budget may go further", Ink::kYellow);
  terminal.field("smallest", smallest.id, Ink::kBold);
  print_failures(smallest, terminal);
  terminal.field("reproduce", smallest.reproduce);
}

// Runs the smallest case once more, for its reports and as proof that it fails by itself.
ExitCode conclude(const Shrinker& shrinker, const CaseResult& known, const RunOptions& options,
                  const Host& host, const Invocation& invocation) {
  const Terminal terminal(invocation.out, invocation.environment);
  Progress silent;
  const Results results =
      run_plan(plan_cases({shrinker.smallest()}, options, host), options, host, silent,
               {.origin = describe_origin(invocation.arguments, options, host)});
  if (results.interrupted) throw Interrupted();
  if (recurrence_of(known, results.cases.at(0)) != Recurrence::kSame) {
    terminal.line(
        results.cases[0].id +
            " failed once and then did not, so the failure is not deterministic; try --repeat",
        Ink::kRed);
    return kExitFailed;
  }
  write_json(options.out / "shrink.json", {{"version", 1},
                                           {"from", known.id},
                                           {"smallest", results.cases[0].id},
                                           {"trigger", shrinker.trigger()},
                                           {"undecided", shrinker.undecided()},
                                           {"experiments", shrinker.experiments()},
                                           {"stopped_early", shrinker.ran_out()}});
  print_shrunk(shrinker, results.cases[0], terminal);
  terminal.field("report", display_path(options.out / "report.html"));
  return kExitPassed;
}

// Why there is nothing to shrink, if so.
std::optional<std::string> nothing_to_shrink(const CaseResult& result) {
  if (result.outcome == Outcome::kUnsupported || result.verdict.passed() || is_blocked(result))
    return case_summary(result);
  const Failure failure = leading_failure(result);
  return lacks_golden(failure) || !failure.outside.empty() ? std::optional(one_line(failure))
                                                           : std::nullopt;
}

ExitCode shrink(const RunFlags& flags, bool keeps_sizes, const Invocation& invocation) {
  const Terminal terminal(invocation.out, invocation.environment);
  const Host host = flags.host(invocation.environment);
  const Case subject = the_one_case(flags, host);
  RunOptions options = flags.options();
  plan_cases({subject}, options, host);
  const OutFolder out(flags.out_folder());
  options.out = out.path();
  options.workers = make_worker_pool(options, host);

  const CaseResult known = run_experiment({subject}, options, host).at(0);
  if (const auto reason = nothing_to_shrink(known)) {
    terminal.line(fmt::format("Nothing to shrink in {}: {}", subject.id, *reason));
    return kExitNothingRan;
  }
  terminal.line("Shrinking " + subject.id);
  print_failures(known, terminal);
  options.goldens = goldens_to_chase(known);

  const auto oracle = [&](const std::vector<Case>& cases) {
    invocation.out.flush();
    return recurrences_of(known, cases, options, host);
  };
  const auto listener = [&](const Case& before, const Case& after) {
    terminal.field("still fails", change_text(before, after));
  };
  Shrinker shrinker(subject, oracle, flags.budget, listener);
  try {
    shrinker.find_trigger();
    if (!keeps_sizes) shrinker.reduce_sizes();
    return conclude(shrinker, known, options, host, invocation);
  } catch (const Interrupted&) {
    terminal.line("The smallest so far is " + shrinker.smallest().id);
    throw;
  }
}

}  // namespace

Action define_shrink(CLI::App& app) {
  const auto flags = std::make_shared<RunFlags>();
  app.add_option("case", flags->selection.targets, "The id of a failing case")
      ->type_name("ID")
      ->required();
  flags->declare_budget(app, 300);
  const auto keeps_sizes = std::make_shared<bool>(false);
  app.add_flag("--keep-sizes", *keeps_sizes,
               "Stop at the trigger, and leave steps and sizes as they are");
  flags->declare_repeat(app);
  flags->declare_no_golden(app);
  flags->declare_execution(app);
  return [flags, keeps_sizes](const Invocation& invocation) {
    try {
      return shrink(*flags, *keeps_sizes, invocation);
    } catch (const Interrupted&) {
      invocation.out << "INTERRUPTED\n";
      return kExitInterrupted;
    }
  };
}

}  // namespace fp8check
