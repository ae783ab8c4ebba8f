// Which runs a list of cases takes. A run that several cases need is in the plan once.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "harness/base/environment.h"
#include "harness/plan/compared_keys.h"
#include "harness/plan/run_spec.h"

namespace fp8check {

// A case's use of a run. Cases from different files may share a run, each under its own spec.
struct RunUse {
  size_t run = 0;  // in Plan::runs
  RunSpec spec;
};

struct PlannedRun {
  Case subject;
  RunSpec spec;
  bool is_case = false;                   // else it only supports others
  std::optional<RunSpec> noisy_baseline;  // of a case that is compared within noise
};

struct PlannedCase {
  Case subject;
  DeviceChoice device_choice;
  std::string unsupported;  // the reason; such a case has no runs
  RunUse own;
  std::optional<RunUse> baseline;  // absent where the case is its own
  std::optional<RunUse> twin;
  std::optional<RunUse> evaluator;  // the baseline with the case's evaluations, if neither is that
  std::vector<size_t> noise;        // the baseline with moved weights; run only on demand
  std::vector<size_t> redraws;      // the case with the weights of the first of those; likewise
  std::vector<size_t> repeats;      // the case again
  ComparedKeys keys;

  // With no run twice, and without `noise` and `redraws`.
  std::vector<size_t> runs() const;
};

struct Plan {
  std::vector<PlannedCase> cases;
  std::vector<PlannedRun> runs;
};

struct PlanOptions {
  DeviceRequest device_choice;
  std::optional<Path> golden_folder;  // instead of each file's own
  bool goldens = true;
  bool compares = true;  // else no case gets a baseline or twin
  int repeat = 1;
  std::function<bool(const RunSpec&)> needs_noise_band;
  // Throws InputError for a spec that is wrong; returns a reason for one that cannot run here.
  std::function<std::string(const RunSpec&)> vet;
};

// Finds everything that can be found before a launch, and throws it as one InputError.
Plan make_plan(const std::vector<Case>& cases, const PlanOptions& options, const Machine& machine,
               const Environment& environment);

}  // namespace fp8check
