// The checks' entry points. All may be called from several threads at once.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/traits.h"
#include "harness/checks/verdict.h"
#include "harness/launch/outcome.h"
#include "harness/plan/run_spec.h"

namespace fp8check {

struct Record;
struct NoiseBand;

// A finished run, with the result of the checks that need no other run.
struct FinishedRun {
  RunSpec spec;
  RunOutcome outcome;
  std::shared_ptr<const Record> record;
  Verdict own;
  std::shared_ptr<const FinishedRun> core;  // its repeat by the core, where that was asked for
  std::shared_ptr<const FinishedRun> routed_baseline;  // its baseline, with this run's routes
};

// A case and its baseline again, from weights that were moved alike: the same faults, other noise.
struct Redraw {
  const Record* ours;
  const Record* theirs;
};

// The runs that a case is compared with.
struct ReferenceRuns {
  const FinishedRun* baseline = nullptr;  // null where the case is its own baseline
  const FinishedRun* twin = nullptr;      // null where it is its own twin
  const NoiseBand* band = nullptr;        // of the baseline, in `native`
  const FinishedRun* evaluator =
      nullptr;  // the baseline with the case's evaluations, where it has some
  const FinishedRun* core = nullptr;
  const FinishedRun* routed_baseline = nullptr;
  std::vector<Redraw> redraws;
};

// Before launch: InputError for a `metrics`, `features` or `checks` that makes no sense.
void validate_expectations(const RunSpec& spec);

// Whether comparing runs of this spec may take a measured band: `native`, where no `default` is
// stated.
bool needs_noise_band(const RunSpec& spec);

// Reads the run's output, and applies the checks that need nothing else. Bad output is a failure.
FinishedRun examine(RunSpec spec, RunOutcome outcome);

// All of these runs passed their own checks.
std::shared_ptr<const NoiseBand> measure_noise(const FinishedRun& baseline,
                                               const std::vector<const FinishedRun*>& perturbed,
                                               bool are_more_to_come = false);

// Every check's result, in the order of check_names().
Verdict judge(const FinishedRun& finished, const ReferenceRuns& references);

}  // namespace fp8check
