// `update`: the gradient norm is that of the recorded gradients, and the optimizer takes each
// master to the next. It needs no other run, so it also finds a fault that every layout shares.
#include "harness/checks/update/update.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/closeness.h"
#include "harness/checks/coverage.h"

namespace fp8check {
namespace {

// One step proves nothing: under delayed scaling, a whole first gradient can underflow.
void require_gradients(const UpdateFacts& facts) {
  const Record& record = facts.input.record;
  for (const auto& [name, first] : facts.grads) {
    if (!matches_any_glob(facts.stated.trains, name) || is_routed_expert(name)) continue;
    std::set<int> steps;
    bool is_zero = true;
    for (const auto& [step, norm] : facts.norms) {
      const Tensor* grad = record.whole_tensor({step, name, Role::kGrad});
      if (grad == nullptr) continue;
      steps.insert(step);
      is_zero &= grad->whole_norm() == 0;
    }
    if (!is_zero || steps.size() < 2) continue;
    facts.input.findings.add({*steps.begin(), name, Role::kGrad}, std::nullopt,
                             fmt::format("`grad` is zero at {}, so this weight does not learn\n"
                                         "if that is meant, narrow `trains` under `optimizer`",
                                         steps_text(steps)));
  }
}

// Gives the steps that have both a norm and gradients.
std::set<int> check_norms(const UpdateFacts& facts) {
  std::set<int> compared;
  for (const auto& [step, norm] : facts.norms) {
    const std::optional<double> stated = facts.reported("grad_norm", step);
    if (!stated) continue;
    compared.insert(step);
    if (!(std::abs(*stated - norm) > facts.norm_rounding * norm)) continue;
    facts.input.findings.add_for_metric(
        "grad_norm", step,
        fmt::format("grad_norm is {}, but the gradients have the norm {}\nevery "
                    "element must count once, whoever holds it",
                    *stated, norm));
  }
  return compared;
}

// For a record with no `update` lines: the manifest's optimizer, with PyTorch's defaults.
WeightUpdates stated_updates(const Algorithm& algorithm, const UpdateFacts& facts) {
  const Record& record = facts.input.record;
  const StatedOptimizer& stated = facts.stated;
  std::map<std::string, double> undecayed = stated.settings;
  undecayed.erase("weight_decay");
  WeightUpdates updates;
  for (const int step : facts.captured) {
    if (record.skipped.contains(step)) updates[step] = {};
    if (!facts.norms.contains(step) || !std::isfinite(facts.norms.at(step))) continue;
    const int first = step > stated.restart_after ? stated.restart_after + 1 : 1;
    const int64_t count =
        step - first -
        std::distance(record.skipped.lower_bound(first), record.skipped.lower_bound(step));
    std::optional<double> lr = facts.reported("lr", step);
    if (!lr && stated.settings.contains("lr")) lr = stated.settings.at("lr");
    if (!lr) {
      facts.input.findings.add({.step = step,
                                .message = "the learning rate is unknown\nstate `lr` under "
                                           "`optimizer`, or report it as a metric of each step"});
      break;
    }
    const double clip = stated.clip.value_or(0);
    for (const auto& [name, master] : facts.masters) {
      if (!record.tensors.contains({step, name, Role::kGrad})) continue;
      const bool decays = master->shape.size() > 1 || stated.decays_vectors.value_or(false);
      WeightUpdate& update = updates[step][name];
      update = {
          .algorithm = &algorithm,
          .rule = algorithm.rule({decays ? stated.settings : undecayed, *lr, count}),
          .rounding = facts.rounding_of(name),
          .starts_from_zero = count == 0,
          .clip_factor = clip > 0 ? std::min(1.0, clip / (facts.norms.at(step) + kClipGuard)) : 1};
      update.rounding.allow_settings(update.rule);
    }
  }
  return updates;
}

std::set<int> steps_that_update(const Record& record) {
  std::set<int> steps;
  for (const PhaseRecord& phase : record.phases)
    steps.insert(phase.steps.begin(), phase.steps.end());
  std::erase_if(steps, [&](int step) { return record.skipped.contains(step); });
  return steps;
}

std::string limits_text(const Rounding& rounding) {
  return fmt::format("{:.2g} of a weight + {:.2g} of its move", rounding.of_weight,
                     rounding.of_move);
}

std::string compared_text(Strings parts, const std::set<int>& whole, const std::set<int>& norms) {
  if (!whole.empty()) parts.push_back("whole weights at " + steps_text(whole));
  if (!norms.empty()) parts.push_back("the gradient norm at " + steps_text(norms));
  return join(parts, "; ");
}

CheckSummary judge_by_manifest(const UpdateFacts& facts) {
  Findings& findings = facts.input.findings;
  if (facts.grads.empty()) {
    findings.add({.message = "the manifest has an `optimizer`, but the record has no `grad`"});
    return {};
  }
  const std::set<int> norms = check_norms(facts);
  const std::string name = facts.stated.algorithm.value_or("adamw");
  const Algorithm* algorithm = algorithm_named(name);
  if (algorithm == nullptr || algorithm->companion != nullptr) {
    return CheckSummary::no_evidence(
        fmt::format("fp8check cannot replay `{}`{}", name,
                    algorithm != nullptr ? " without `update` lines" : ""));
  }
  const std::set<int> whole = replay_tensors(stated_updates(*algorithm, facts), facts).steps;
  if (norms.empty() && whole.empty()) {
    const std::string why = "no step has a `grad_norm`, and no update could be replayed";
    if (!facts.norms.contains(1) || !facts.norms.contains(2)) return CheckSummary::no_evidence(why);
    if (findings.empty()) {
      findings.add({.message = why + "\nrecord each weight's `master` and `grad` under one name"});
    }
  }
  Rounding widest = facts.rounding_of("");
  for (const auto& [weight, master] : facts.masters)
    widest = std::max(widest, facts.rounding_of(weight));
  CheckSummary summary{.basis = "tolerance",
                       .note = limits_text(widest),
                       .compared = compared_text({}, whole, norms)};
  std::set<int> unseen = steps_that_update(facts.input.record);
  std::erase_if(unseen, [&](int step) { return whole.contains(step); });
  if (!unseen.empty()) {
    summary.not_compared.push_back(
        fmt::format("the update at {}: the trainer writes no `update` lines", steps_text(unseen)));
  }
  return summary;
}

CheckSummary judge_by_lines(const UpdateFacts& facts) {
  const std::set<int> norms = check_norms(facts);
  require_stated_settings(facts);
  SampledUpdates sampled = replay_samples(facts);
  ReplayedTensors tensors = replay_tensors(sampled.captured, facts);
  const std::set<int>& whole = tensors.steps;
  sampled.left_out.merge(tensors.left_out);

  CheckSummary summary = CheckSummary::no_evidence("no update could be replayed");
  if (!sampled.replayed_steps.empty()) {
    const std::string samples =
        fmt::format("samples of {} at {}", counted(std::ssize(sampled.replayed_weights), "weight"),
                    steps_text(sampled.replayed_steps));
    summary = {.basis = "tolerance",
               .note = limits_text(sampled.widest),
               .compared = compared_text({samples}, whole, norms)};
  } else if (!tensors.matrix_steps.empty()) {
    summary = {.basis = "tolerance",
               .note = limits_text(sampled.widest),
               .compared = compared_text({}, whole, norms)};
  }
  std::set<int> unseen = steps_that_update(facts.input.record);
  std::erase_if(unseen, [&](int step) { return tensors.matrix_steps.contains(step); });
  if (!sampled.moved_as_matrices.empty() && !unseen.empty()) {
    summary.not_compared.push_back(fmt::format(
        "the move of {} at {}: it takes the whole matrix, so only its momentum was checked there",
        names_text(sampled.moved_as_matrices), steps_text(unseen)));
  }
  for (const auto& [reason, names] : sampled.left_out) {
    summary.not_compared.push_back(fmt::format("the update of {}: {}", names_text(names), reason));
    if (summary.kind == CheckSummary::Kind::kNoEvidence) summary.note = "not compared: " + reason;
  }
  if (sampled.clipped_by_unknown_norm) {
    summary.not_compared.emplace_back(
        "the factor of clipping at steps that are not captured: they report no `grad_norm`");
  }
  if (sampled.loses_state) {
    summary.not_compared.emplace_back(
        "single values of the optimizer's state: its type loses small ones, so only most must fit");
  }
  if (!facts.stated.also_changed.empty()) {
    summary.not_compared.push_back(fmt::format("what happens to {} between updates: `also_changed`",
                                               join(facts.stated.also_changed, ", ")));
  }
  return summary;
}

}  // namespace

UpdateFacts::UpdateFacts(const CheckInput& of_run)
    : input(of_run),
      stated(of_run.spec.optimizer.value_or(StatedOptimizer())),
      captured(of_run.record.captured_steps()) {
  Rounding rounding = Rounding::of_numerics(input.spec.exact);
  int64_t longest = 0;
  for (const auto& [key, tensor] : input.record.tensors) {
    if (tensor.pieces.empty()) continue;
    if (key.role == Role::kMaster) masters.emplace(key.name, &tensor);
    if (key.role.source() == Role::kMaster) quantized.insert(key.name);
    if (key.role != Role::kGrad || input.record.skipped.contains(key.step)) continue;
    grads.emplace(key.name, &tensor);
    norms[key.step] = std::hypot(norms[key.step], tensor.gap ? NAN : tensor.whole_norm());
    rounding.allow_grad(tensor.pieces[0].dtype);
    longest = std::max(longest, tensor.whole_count());
  }
  // PyTorch's CPU kernel adds a tensor's squares one after another, in a few fp32 lanes.
  constexpr double kErrorOfEachTerm = 0x1p-32;
  norm_rounding = std::max(rounding.of_grad,
                           input.spec.exact ? 0 : kErrorOfEachTerm * static_cast<double>(longest));
}

std::optional<double> UpdateFacts::reported(const std::string& metric, int step) const {
  const auto readings = input.record.metrics.find(metric);
  if (readings == input.record.metrics.end() || !readings->second.contains(step))
    return std::nullopt;
  return readings->second.at(step).value;
}

Rounding UpdateFacts::rounding_of(const std::string& name) const {
  Rounding rounding = Rounding::of_numerics(input.spec.exact);
  if (masters.contains(name)) rounding.allow_master(masters.at(name)->pieces[0].dtype);
  if (grads.contains(name)) rounding.allow_grad(grads.at(name)->pieces[0].dtype);
  return rounding;
}

bool UpdateFacts::is_also_changed(const std::string& name) const {
  return matches_any_glob(stated.also_changed, name);
}

// Such a checkpoint holds the working copy: 16 bits, or FP8 codes, which keep 3 of the mantissa.
bool UpdateFacts::may_be_reloaded(const std::string& name, double saved, double master) const {
  for (const Dtype dtype : {Dtype::kF32, Dtype::kBf16, Dtype::kF16}) {
    if (master == round_via(saved, dtype)) return true;
  }
  return quantized.contains(name) && masters.contains(name) &&
         std::abs(master - saved) <= std::abs(saved) / 8 + masters.at(name)->largest / 1024;
}

CheckSummary check_update(const CheckInput& input) {
  const std::vector<PhaseRecord>& phases = input.record.phases;
  const bool has_lines = std::any_of(phases.begin(), phases.end(), [](const PhaseRecord& phase) {
    return !phase.updates.empty();
  });
  if (!has_lines && !input.spec.optimizer) {
    return CheckSummary::no_evidence(
        "the trainer writes no `update` lines, and the manifest has no `optimizer`");
  }
  const UpdateFacts facts(input);
  require_gradients(facts);
  if (has_lines) return judge_by_lines(facts);
  if (facts.stated.has_rule) return judge_by_manifest(facts);
  return CheckSummary::no_evidence(
      "the trainer writes no `update` lines, and the manifest's `optimizer` has only `trains`");
}

}  // namespace fp8check
