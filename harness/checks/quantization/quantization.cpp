// `quantization`: FP8 bytes are the harness's own cast of their source, and scales and statistics
// follow the requested recipe.
#include "harness/checks/quantization/quantization.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/check.h"

namespace fp8check {
namespace {

// Whether it could be judged.
bool check_fp8_tensor(const TensorKey& key, const Tensor& cast, const CastGroups& groups,
                      const Quantization& rule, const CheckInput& input) {
  Findings& findings = input.findings;
  const int rank = cast.pieces[0].rank;
  if (rule.is(Scaling::Kind::kNone) || is_in(key.role.name(), rule.forbid)) {
    findings.add(key, rank,
                 fmt::format("there are `{}` bytes, but the recipe asks for none", key.role));
    return true;
  }
  if (rule.format && cast.pieces[0].dtype != *rule.format) {
    findings.add(key, rank,
                 fmt::format("`{}` is {}, but the recipe asks for {}", key.role,
                             name_of(cast.pieces[0].dtype), name_of(*rule.format)));
    return true;
  }
  if (rule.is(Scaling::Kind::kDelayed) && !input.record.quantizers.contains(key.name)) {
    findings.add(key, rank,
                 "delayed scaling cannot be replayed: no `scales` line names this tensor\n"
                 "write those lines, or say `scaling: any` in the recipe");
  }
  if (!check_inverses(key, cast, findings)) return true;
  const TensorKey source_key = key.in_role(key.role.source());
  const Tensor* source = input.record.whole_tensor(source_key);
  if (source != nullptr && source->shape == cast.shape) {
    const auto begins_here = [&](const PhaseRecord& phase) {
      return key.step > 1 && !phase.steps.empty() && *phase.steps.begin() == key.step;
    };
    const bool follows_load = std::ranges::any_of(input.record.phases, begins_here);
    check_cast(key, cast, *source, groups, rule, follows_load, findings);
    return true;
  }
  if (source != nullptr) {
    findings.add(key, rank,
                 fmt::format("`{}` has the shape {}, but its `{}` has {}\nrecord both in the "
                             "same orientation",
                             key.role, extents_text(cast.shape), source_key.role,
                             extents_text(source->shape)));
  } else if (!input.record.tensors.contains(source_key) &&
             (!rule.is(Scaling::Kind::kAny) ||
              input.spec.required_checks.contains("quantization"))) {
    findings.add(key, rank,
                 fmt::format("`{}` has no `{}` to be checked against", key.role, source_key.role));
  }
  return false;
}

void require_entries(const std::string& name, const CheckInput& input) {
  std::set<int> steps;
  if (input.record.quantizers.contains(name)) {
    for (const QuantizerEntry& entry : input.record.quantizers.at(name)) steps.insert(entry.step);
  }
  for (const PhaseRecord& phase : input.record.phases) {
    for (const int step : phase.steps) {
      if (steps.contains(step)) continue;
      return input.findings.add(
          {step, name, Role::kAmax}, std::nullopt,
          "the recipe asks for FP8, but no `scales` line names this quantizer");
    }
  }
}

// `operand` is `input` or `grad_output`. Where a module has several weights, such as `fc1_weight`
// or `weight.3`, it stands in the place of `weight`.
std::string quantizer_beside(std::string weight, const std::string& operand, const Record& record) {
  constexpr std::string_view kWeight = "weight";
  std::string of_module = record.describe({0, weight, Role::kMaster}).module + "." + operand;
  const size_t at = weight.rfind(kWeight);
  if (at == std::string::npos || record.quantizers.contains(of_module)) return of_module;
  return weight.replace(at, kWeight.size(), operand);
}

void require_evidence_for(const std::string& name, const std::set<int>& captured, Recipe& recipe,
                          const CheckInput& input) {
  const Quantization& rule = recipe.of(name);
  if (rule.is(Scaling::Kind::kNone)) return;
  for (const std::string& wanted : rule.require) {
    if (!wanted.starts_with("fp8")) {
      const std::string quantizer =
          wanted == "scales" ? name : quantizer_beside(name, wanted, input.record);
      if (!recipe.of(quantizer).is(Scaling::Kind::kNone)) require_entries(quantizer, input);
      continue;
    }
    for (const int step : captured) {
      const auto cast = input.record.tensors.find({step, name, Role::named(wanted)});
      if (is_in(wanted, rule.forbid) || (cast != input.record.tensors.end() && !cast->second.gap))
        continue;
      input.findings.add(
          {step, name, Role::named(wanted)}, std::nullopt,
          fmt::format("the recipe asks for FP8, but `{}` bytes are missing", wanted));
      break;
    }
  }
}

void require_evidence(const std::set<int>& captured, Recipe& recipe, const CheckInput& input) {
  std::set<std::string> masters;
  for (const auto& [key, tensor] : input.record.tensors) {
    if (key.role == Role::kMaster) masters.insert(key.name);
  }
  for (const std::string& rule : recipe.idle_requirements(masters)) {
    input.findings.add(
        {.message =
             fmt::format("no master weight in the record is selected by this recipe rule\n{}{}",
                         rule, masters.empty() ? "" : "\nnames look like " + *masters.rbegin())});
  }
  for (const std::string& name : masters) require_evidence_for(name, captured, recipe, input);
}

// A rule that names a scaling asks for FP8 somewhere, even with no `require`.
bool asks_for_fp8(Recipe& recipe, const Record& record) {
  const auto quantized = [&](const std::string& name) {
    const Quantization& rule = recipe.of(name);
    return (rule.is(Scaling::Kind::kFromAmax) || rule.is(Scaling::Kind::kDelayed)) &&
           rule.require.empty() && rule.forbid.empty();
  };
  // Where some rule has a `require`, those rules say all that must be there.
  if (!recipe.idle_requirements({}).empty()) return false;
  return record.tensors.empty()
             ? quantized("")
             : std::any_of(record.tensors.begin(), record.tensors.end(),
                           [&](const auto& entry) { return quantized(entry.first.name); });
}

// A misspelt `names` selects nothing, and would otherwise go unseen.
std::string note_on_scales(const Recipe& recipe, int unruled, int casts) {
  if (recipe.empty()) return "the manifest has no `recipe`, so scales were not checked";
  if (unruled == 0) return "";
  return fmt::format("no rule names the scaling of {} of {}, so their scales were not checked",
                     with_commas(unruled), counted(casts, "FP8 tensor"));
}

}  // namespace

bool overflowed(const TensorKey& key, const Record& record) {
  const TensorKey source_key = key.in_role(key.role.source());
  const Tensor* source = record.whole_tensor(source_key);
  return source != nullptr && !std::isfinite(source->largest) &&
         record.excuses_non_finite(source_key, *source);
}

CheckSummary check_quantization(const CheckInput& input) {
  const Record& record = input.record;
  Recipe recipe(input.spec.recipe);
  const std::set<int> captured = record.captured_steps();
  const CastGroups groups(record);
  int casts = 0;
  int unruled = 0;  // casts whose scaling is `any`
  int masters = 0;  // casts that are their own source
  for (const auto& [key, tensor] : record.tensors) {
    if (!tensor.holds_fp8() || overflowed(key, record)) continue;
    if (key.role.source() == Role::kInspected) {  // its name is the trainer's own, and in no rule
      check_fp8_tensor(key, tensor, groups, Quantization(scalings().front()), input);
      continue;
    }
    const Quantization& rule = recipe.of(key.name);
    if (!check_fp8_tensor(key, tensor, groups, rule, input)) continue;
    ++casts;
    if (rule.is(Scaling::Kind::kAny)) ++unruled;
    if (tensor.pieces[0].is_master) ++masters;
  }
  int scales = 0;
  int unreplayed = 0;
  for (const auto& [name, entries] : record.quantizers) {
    const Quantization& rule = recipe.of(name);
    if (check_quantizer(name, record, captured, groups, rule, input.findings)) {
      ++scales;
    } else if (rule.is(Scaling::Kind::kDelayed) && !entries.empty()) {
      ++unreplayed;
    }
  }
  require_evidence(captured, recipe, input);
  const bool statistics = check_statistics(record, captured, input.spec.exact, input.findings);

  if (casts > 0 || scales > 0) {
    CheckSummary summary{.basis = "bitwise",
                         .note = casts > 0 ? note_on_scales(recipe, unruled, casts)
                                           : "only scales were recorded, and no FP8 weights",
                         .compared = counted(casts, "FP8 tensor")};
    if (scales > 0) summary.compared += "; the scales of " + counted(scales, "quantizer");
    if (statistics) summary.compared += "; statistics";
    if (masters > 0) {
      summary.not_compared.push_back(fmt::format(
          "the casts of {}: no copy in higher precision is kept", counted(masters, "FP8 tensor")));
    }
    if (unreplayed > 0) {
      summary.not_compared.push_back(
          fmt::format("the delayed scales of {}: the run began at a checkpoint",
                      counted(unreplayed, "quantizer")));
    }
    return summary;
  }
  if (asks_for_fp8(recipe, record)) {
    input.findings.add({.message = "the recipe asks for FP8, but the record has no FP8 tensors"});
  }
  if (statistics && !input.spec.required_checks.contains("quantization")) {
    return {.basis = "tolerance", .note = "only statistics were recorded"};
  }
  return CheckSummary::no_evidence("the record has no FP8 tensor with its source");
}

}  // namespace fp8check
