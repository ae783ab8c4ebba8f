// The part of a Comparison that a golden can serve. compare_records.cpp has the tensors.
#include "harness/checks/compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/difference.h"
#include "harness/checks/compare/series.h"

namespace fp8check {
namespace {

std::optional<int> first_step_only_in(const Readings& some, const Metrics& others,
                                      const std::string& name) {
  const auto other = others.find(name);
  for (const auto& [step, reading] : some) {
    if (other == others.end() || !other->second.contains(step)) return step;
  }
  return std::nullopt;
}

}  // namespace

std::string Comparison::with_hint(const std::string& message) const {
  return limits_.hint().empty() ? message : message + "\n" + limits_.hint();
}

void Comparison::series(const std::string& label, const Readings& ours, const Readings& theirs,
                        const Limit& limit) {
  const SeriesDifference found = series_difference(ours, theirs, limit);
  compared_ += found.shared;
  if (found.beyond == 0) return;
  const double own = ours.at(found.first_step).value;
  const double other = theirs.at(found.first_step).value;
  std::string message = fmt::format("{} is {}, and {} in the {}", label, own, other, other_);
  if (std::isfinite(own - other)) {
    message += fmt::format("\nthat is {:.2g} relative, where {:.2g} is allowed",
                           relative_difference(own, other), found.allowed_at_first);
  }
  message += fmt::format("\n{} of {} differ; the largest error is {:.2g}, at step {}", found.beyond,
                         counted(found.shared, "step"), found.largest, found.largest_step);
  if (label.find("time") != std::string::npos) {
    message += fmt::format("\nfor a timing, put `{}: ignore` under `tolerance`", label);
  }
  findings_.add_for_metric(label, found.first_step, with_hint(message));
}

void Comparison::metrics(const Metrics& ours, const Metrics& theirs, Unmatched unmatched) {
  for (const auto& [name, readings] : theirs) {
    const std::optional<Limit> limit = limits_.for_metric(name);
    if (!limit) continue;
    if (ours.contains(name)) series(name, ours.at(name), readings, *limit);
    if (const auto step = first_step_only_in(readings, ours, name);
        step && unmatched != Unmatched::kAllPass) {
      findings_.add_for_metric(name, *step,
                               fmt::format("{} is missing, but the {} has it", name, other_));
    }
  }
  // An option that the other side resets may bring metrics of its own, but not these.
  for (const std::string name : {"loss", "grad_norm"}) {
    if (unmatched != Unmatched::kFails || !ours.contains(name) || limits_.ignores(name)) continue;
    if (const auto step = first_step_only_in(ours.at(name), theirs, name)) {
      findings_.add_for_metric(name, *step,
                               fmt::format("the {} has no {} at this step", other_, name));
    }
  }
}

void Comparison::evaluations(const Metrics& ours, const Metrics& theirs, Unmatched unmatched) {
  for (const auto& [name, readings] : theirs) {
    if (limits_.ignores(name)) continue;
    const std::optional<Limit> limit = limits_.for_metric(name);
    if (limit && ours.contains(name)) series("evaluation " + name, ours.at(name), readings, *limit);
    if (const auto step = first_step_only_in(readings, ours, name);
        step && unmatched != Unmatched::kAllPass) {
      findings_.add_for_metric(
          "evaluation " + name, *step,
          fmt::format("the evaluation's {} is missing, but the {} has it", name, other_));
    }
  }
}

void Comparison::one_sided(const TensorKey& key, bool ours) {
  findings_.add(key, std::nullopt,
                ours ? fmt::format("the {} has no `{}` of this name", other_, key.role)
                     : fmt::format("`{}` is missing, but the {} has it", key.role, other_));
}

void Comparison::summaries(const TensorSummaries& ours, const TensorSummaries& theirs) {
  RoleSizes sizes;
  for (const auto& [key, other] : theirs) {
    sizes[{key.step, key.role}] = std::max(sizes[{key.step, key.role}], other.norm);
  }
  for (const auto& [key, own] : ours) {
    if (limits_.ignores(key.role) || !sizes.contains({key.step, key.role})) continue;
    if (!theirs.contains(key)) one_sided(key, true);
  }
  for (const auto& [key, other] : theirs) {
    if (const auto own = ours.find(key); own != ours.end()) {
      summary(key, own->second, other, size_of(other.norm, sizes[{key.step, key.role}]));
    } else if (!limits_.ignores(key.role)) {
      one_sided(key, false);
    }
  }
}

void Comparison::summary(const TensorKey& key, const TensorSummary& ours,
                         const TensorSummary& theirs, double size) {
  const std::optional<Limit> limit = limits_.for_tensor(key.role, key.step);
  if (!limit || (!theirs.digest.empty() && !limits_.is_strict())) return;
  if (ours.digest != theirs.digest) {
    plot(key, 1, 0);
    return findings_.add(key, std::nullopt,
                         fmt::format("the `{}` bytes or scales are not the {}'s\n{} here, {} there",
                                     key.role, other_, ours.digest, theirs.digest));
  }
  const double difference = std::abs(ours.norm - theirs.norm);
  plot(key, difference == 0 ? 0 : difference / size, theirs.digest.empty() ? limit->share() : 0);
  if (difference <= limit->share() * size + limit->absolute) return;
  findings_.add(key, std::nullopt,
                with_hint(fmt::format("the norm of `{}` is {}, and {} in the {}\nthat is {:.2g} "
                                      "relative, where {:.2g} is allowed",
                                      key.role, ours.norm, theirs.norm, other_, difference / size,
                                      limit->share())));
}

void Comparison::plot(const TensorKey& key, double error, double limit) {
  ++compared_;
  divergence_.plot(key, error, limit);
}

void Comparison::conclude(Json& evidence) {
  if (compared_ == 0 && findings_.empty()) {
    findings_.add(
        {.message = fmt::format("nothing could be compared with the {}\nthe two share no value, "
                                "or `tolerance` names none that they share",
                                other_)});
  }
  if (findings_.empty() || divergence_.empty() || evidence.contains("divergence")) return;
  evidence["divergence"] = divergence_.to_json(other_, findings_);
}

}  // namespace fp8check
