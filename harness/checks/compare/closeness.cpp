#include "harness/checks/compare/closeness.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/cases/case_file.h"
#include "harness/checks/compare/difference.h"
#include "harness/checks/compare/gradient_fit.h"
#include "harness/checks/judge.h"

namespace fp8check {
namespace {

constexpr double kFp32Sums = 1e-5;
constexpr double kSameLoss = 1e-6;
constexpr double kBf16Rounding = 5e-3;

bool has_run(const Record& record, const std::string& feature) {
  return std::ranges::any_of(record.phases, [&](const PhaseRecord& phase) {
    return std::ranges::any_of(phase.ranks, [&](const auto& rank) {
      const auto count = rank.second.features.find(feature);
      return count != rank.second.features.end() && count->second > 0;
    });
  });
}

// A fault in the forward pass looks like an option that changes operands, so the records cannot
// tell these.
bool moves_work_only(const std::string& key, const RunSpec& spec, const Record& record) {
  Strings names{key};
  if (const Key* declared = spec.file ? spec.file->keys.find(key) : nullptr)
    names.insert(names.end(), declared->aliases.begin(), declared->aliases.end());
  if (is_in("tp_comm_overlap", names) || is_in("sequence_parallel", names) || key == "sp")
    return !has_run(record, "tp") && value_text(spec.config.value("tp", Json(0))) == "1";
  const Strings known{"bucket_size",
                      "ddp_bucket_size",
                      "bucket_cap_mb",
                      "use_distributed_optimizer",
                      "overlap_grad_reduce",
                      "overlap_param_gather",
                      "overlap_p2p_comm",
                      "cpu_offloading",
                      "eval_interval",
                      "save_interval",
                      "dist_opt",
                      "offload",
                      "eval_at",
                      "resume_at",
                      "resume_pp"};
  return std::ranges::any_of(names, [&](const std::string& name) {
    const std::string axis = parallel_axis_named(name);
    return axis == "pp" || axis == "vpp" || is_in(name, known);
  });
}

bool differ_in_such_keys_only(const RunSpec& spec, const Record& record, const RunSpec& other) {
  bool differs = false;
  for (const auto& entry : spec.config.items()) {
    if (other.config.value(entry.key(), Json()) == entry.value()) continue;
    if (!moves_work_only(entry.key(), spec, record)) return false;
    differs = true;
  }
  return differs;
}

bool have_same_loss(const Record& ours, const Record& theirs, int step) {
  const auto loss_of = [&](const Record& record) {
    const auto loss = record.metrics.find("loss");
    return loss != record.metrics.end() && loss->second.contains(step) ? loss->second.at(step).value
                                                                       : NAN;
  };
  return std::abs(loss_of(ours) - loss_of(theirs)) <= kSameLoss * std::abs(loss_of(theirs));
}

struct Agreement {
  std::string layer;  // "decoder.layers.3"; empty outside the layers
  std::string kind;
  bool is_matrix = false;
  double order = 0;
  double distance = 0;  // as a share of its size
};

std::string layer_of(const std::string& name) {
  std::string layer;
  for (const std::string& part : split(name, '.')) {
    layer += layer.empty() ? part : "." + part;
    if (parse_integer(part)) return layer;
  }
  return "";
}

std::vector<Agreement> agreements(const Record& ours, const Record& theirs) {
  const FirstGradients first(theirs);
  std::vector<Agreement> gradients;
  for (const auto& [key, other] : first.all) {
    const Tensor& tensor = *other;
    const Tensor* own = ours.whole_tensor(key);
    if (own == nullptr || own->shape != tensor.shape || !(tensor.norm > 0)) continue;
    const bool is_cast = theirs.tensors.contains(key.in_role(Role::kFp8)) ||
                         theirs.tensors.contains(key.in_role(Role::kFp8Columnwise));
    gradients.push_back({layer_of(key.name), kind_of(key.name) + (is_cast ? " cast" : ""),
                         tensor.shape.size() > 1, theirs.describe(key).order.value_or(0),
                         distance_between(*own, tensor) / first.size_of(key, tensor)});
  }
  return gradients;
}

// Layers are alike: an option that left every kind of layer as it was cannot change another one.
std::optional<std::string> layer_that_agrees(const std::vector<Agreement>& gradients) {
  std::map<std::string, int> matrices;
  std::set<std::string> apart;
  for (const Agreement& each : gradients) {
    if (each.layer.empty()) continue;
    matrices[each.layer] += each.is_matrix ? 1 : 0;
    if (!(each.distance <= kFp32Sums)) apart.insert(each.layer);
  }
  std::optional<std::string> witness;
  std::set<std::string> kinds;
  for (const Agreement& each : gradients) {
    if (each.layer.empty() || apart.contains(each.layer) || matrices[each.layer] < 2) continue;
    witness = each.layer;
    kinds.insert(each.kind);
  }
  const auto is_shown = [&](const Agreement& each) {
    return each.layer.empty() || kinds.contains(each.kind);
  };
  return std::ranges::all_of(gradients, is_shown) ? witness : std::nullopt;
}

bool underflow_apart(const Record& ours, const Record& theirs, int step) {
  // By quantizer, the largest amax of those casts that had a scale of 1.
  const auto unscaled = [&](const Record& record) {
    std::map<std::string, float> amaxes;
    for (const auto& [name, entries] : record.quantizers) {
      for (const QuantizerEntry& entry : entries) {
        if (entry.step == step && entry.has_scale && entry.scale == 1 && entry.amax > 0)
          amaxes[name] = std::max(amaxes[name], entry.amax);
      }
    }
    return amaxes;
  };
  constexpr float kApart = 1.4F;
  const std::map<std::string, float> own = unscaled(ours);
  int gradients = 0;
  int apart = 0;
  for (const auto& [name, amax] : unscaled(theirs)) {
    if (!own.contains(name) || theirs.describe({step, name, Role::kAmax}).pass != Pass::kBackward)
      continue;
    ++gradients;
    apart += own.at(name) > kApart * amax || amax > kApart * own.at(name) ? 1 : 0;
  }
  return gradients > 0 && 2 * apart >= gradients;
}

}  // namespace

std::string kind_of(const std::string& name) {
  // The number in `fc1` is part of its kind; that in `layers.1` or `weight1` is not.
  Strings parts = split(name, '.');
  for (std::string& part : parts) {
    const std::string stem = part.substr(0, part.find_last_not_of("0123456789") + 1);
    if (stem.empty() || stem == "weight" || stem == "bias" || stem == "expert") part = stem;
  }
  return join(parts, ".");
}

bool is_routed_expert(const std::string& name) {
  const Strings parts = split(kind_of(name), '.');
  return is_in(std::string("experts"), parts) || is_in(std::string("expert"), parts);
}

Closeness closeness_of(const Record& record) {
  Closeness closeness{.has_casts = !record.quantizers.empty()};
  for (const auto& [key, tensor] : record.tensors) {
    closeness.has_casts |= key.role.is_cast();
    if (key.role != Role::kGrad || tensor.pieces.empty()) continue;
    closeness.sums_in_16_bits |= width_of(tensor.pieces[0].dtype) == 2;
    closeness.may_reroute |= is_routed_expert(key.name);
  }
  return closeness;
}

Closeness closeness_of(const RunSpec& spec, const Record& record, const FinishedRun& baseline) {
  const Record& theirs = *baseline.record;
  const int step = theirs.first_update();
  Closeness closeness = closeness_of(record);
  closeness.sums_in_16_bits |= closeness_of(theirs).sums_in_16_bits;
  closeness.underflows_apart = underflow_apart(record, theirs, step);
  if (!spec.tolerance.repeatable) return closeness;
  const auto as = [&](Closeness::Kind kind, std::string why) {
    closeness.kind = kind;
    closeness.why = std::move(why);
    return closeness;
  };
  if (differ_in_such_keys_only(spec, record, baseline.spec))
    return as(Closeness::Kind::kSameOperands, "these options change no operand");
  const std::vector<Agreement> gradients = agreements(record, theirs);
  if (gradients.empty() || !have_same_loss(record, theirs, step)) return closeness;
  if (const auto layer = layer_that_agrees(gradients)) {
    return as(Closeness::Kind::kSameOperands,
              fmt::format("the loss and all gradients of {} agree", *layer));
  }
  // Two losses can also be equal by chance. The gradient that comes first then is not.
  const Agreement& last = *std::ranges::max_element(gradients, {}, &Agreement::order);
  if (closeness.has_casts || !(last.distance <= kBf16Rounding)) return closeness;
  return as(Closeness::Kind::kSameForward, "the forward pass agrees, and nothing is cast");
}

}  // namespace fp8check
