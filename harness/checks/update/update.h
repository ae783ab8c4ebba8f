// The parts of the `update` check.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "harness/checks/check.h"
#include "harness/checks/update/rounding.h"

namespace fp8check {

// Added to the norm before clipping by it, as in PyTorch and Megatron.
constexpr double kClipGuard = 1e-6;

// How one weight was to be updated in one step.
struct WeightUpdate {
  bool is_frozen = false;
  const Algorithm* algorithm = nullptr;  // null where it cannot be replayed
  UpdateRule rule;
  Rounding rounding;
  bool starts_from_zero = false;      // its state does
  std::optional<double> clip_factor;  // absent where it is unknown
};

// By captured step and name. A weight that a step lacks must stand still in it.
using WeightUpdates = std::map<int, std::map<std::string, WeightUpdate>>;

// What the parts share.
struct UpdateFacts {
  explicit UpdateFacts(const CheckInput& of_run);

  // The step's metric.
  std::optional<double> reported(const std::string& metric, int step) const;
  // By the types in which the record holds this weight.
  Rounding rounding_of(const std::string& name) const;
  // Whether the manifest says that the trainer also changes this weight outside its optimizer.
  bool is_also_changed(const std::string& name) const;
  // Whether `master` is what loading `saved` without its optimizer may give.
  bool may_be_reloaded(const std::string& name, double saved, double master) const;

  const CheckInput& input;
  StatedOptimizer stated;
  std::set<int> captured;
  // The first of each name.
  std::map<std::string, const Tensor*> masters;
  std::map<std::string, const Tensor*> grads;
  std::set<std::string> quantized;
  // Of the recorded gradients, by step. NaN where one has a gap, which `replicas` reports.
  std::map<int, double> norms;
  double norm_rounding = 0;  // as a share
};

struct SampledUpdates {
  WeightUpdates captured;
  std::set<int> replayed_steps;
  std::set<std::string> replayed_weights;
  std::set<std::string> moved_as_matrices;  // so only whole tensors can be replayed
  Rounding widest;
  bool loses_state = false;
  std::map<std::string, std::set<std::string>> left_out;  // weights, by the reason
  bool clipped_by_unknown_norm = false;
};

// Every `update` line, with the state carried from step to step and from phase to phase.
SampledUpdates replay_samples(const UpdateFacts& facts);

// The groups of each line have the settings that the manifest states.
void require_stated_settings(const UpdateFacts& facts);

struct ReplayedTensors {
  std::set<int> steps;         // at which some weight could be replayed whole
  std::set<int> matrix_steps;  // the same, of the weights that have a MatrixRule
  std::map<std::string, std::set<std::string>> left_out;  // such weights, by the reason
};

ReplayedTensors replay_tensors(const WeightUpdates& updates, const UpdateFacts& facts);

}  // namespace fp8check
