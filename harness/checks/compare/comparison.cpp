// The part of a Comparison that a golden can serve. The compare_*.cpp files have the rest.
#include "harness/checks/compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/batches.h"
#include "harness/checks/compare/difference.h"
#include "harness/checks/compare/series.h"
#include "harness/checks/coverage.h"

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

Metrics before_step(Metrics metrics, int end) {
  for (auto& [name, readings] : metrics) readings.erase(readings.lower_bound(end), readings.end());
  std::erase_if(metrics, [](const auto& entry) { return entry.second.empty(); });
  return metrics;
}

// "a, b at steps 1-4; c at step 1"
void add_by_steps(const std::vector<std::pair<std::string, std::set<int>>>& items, Strings& parts) {
  std::vector<std::pair<std::set<int>, Strings>> groups;
  for (const auto& item : items) {
    if (item.second.empty()) continue;
    auto group =
        std::ranges::find_if(groups, [&](const auto& known) { return known.first == item.second; });
    if (group == groups.end()) group = groups.insert(group, {item.second, {}});
    group->second.push_back(item.first);
  }
  for (const auto& [steps, names] : groups)
    parts.push_back(fmt::format("{} at {}", join(names, ", "), steps_text(steps)));
}

// "0.031 relative", "128 times as much" or "1/128 of it"
std::string gap_text(double ours, double theirs, double relative) {
  constexpr double kClearFactor = 1.9;
  const double ratio = ours / theirs;
  const double factor = std::max(ratio, 1 / ratio);
  if (!std::isnormal(ratio) || factor < kClearFactor)
    return fmt::format("{:.2g} relative", relative);
  const std::string text = factor >= 100 && factor < 1e9 ? with_commas(std::llround(factor))
                                                         : fmt::format("{:.3g}", factor);
  return ratio > 1 ? text + " times as much" : "1/" + text + " of it";
}

}  // namespace

std::string Comparison::with_hint(const TensorKey& key, const std::string& message) const {
  if (key.role == Role::kInput)
    return message + "\nthe data of a step must not depend on the layout";
  if (key.step == 1 && key.role == Role::kMaster) {
    return with_hint(message + "\ninitial weights must not depend on the layout");
  }
  return with_hint(message);
}

std::string Comparison::with_hint(const std::string& message) const {
  return limits_.hint().empty() ? message : message + "\n" + limits_.hint();
}

void Comparison::series(const std::string& label, const Readings& ours, const Readings& theirs,
                        const Limit& limit) {
  const SeriesDifference found = series_difference(ours, theirs, limit);
  compared_ += found.shared;
  for (const auto& [step, reading] : ours) {
    if (theirs.contains(step)) metric_steps_[label].insert(step);
  }
  if (limit.share() >= 1) leave_out("the size of " + label, "the noise is as large as the values");
  if (found.beyond == 0) return;
  const double own = ours.at(found.first_step).value;
  const double other = theirs.at(found.first_step).value;
  std::string message = fmt::format("{} is {}, and {} in the {}", label, own, other, other_);
  if (std::isfinite(own - other)) {
    message +=
        fmt::format("\nthat is {}, where {:.2g} is allowed",
                    gap_text(own, other, relative_difference(own, other)), found.allowed_at_first);
  }
  message += fmt::format("\n{} of {} differ; the largest error is {:.2g}, at step {}", found.beyond,
                         counted(found.shared, "step"), found.largest, found.largest_step);
  if (label.find("time") != std::string::npos) {
    message += fmt::format("\nfor a timing, put `{}: ignore` under `tolerance`", label);
  }
  findings_.add_for_metric(label, found.first_step, with_hint(message));
}

void Comparison::named_series(const std::string& prefix, const Metrics& ours, const Metrics& theirs,
                              Unmatched unmatched,
                              std::optional<Limit> (Limits::*limit_of)(const std::string&) const) {
  for (const auto& [name, readings] : ours) {
    if (!theirs.contains(name) && !limits_.ignores(name))
      leave_out(prefix + name, fmt::format("the {} has none", other_));
  }
  for (const auto& [name, readings] : theirs) {
    const std::string label = prefix + name;
    const std::optional<Limit> limit = (limits_.*limit_of)(name);
    if (!limit)
      leave_out_unlimited(label, name,
                          "no noise was measured for it, and `tolerance` does not name it");
    if (!limit && (limits_.ignores(name) || limits_.ignores_by_default())) continue;
    if (limit && ours.contains(name)) series(label, ours.at(name), readings, *limit);
    const std::optional<int> step = first_step_only_in(readings, ours, name);
    if (!step) continue;
    if (unmatched == Unmatched::kAllPass) {
      leave_out(label, fmt::format("only the {} has it", other_));
    } else {
      findings_.add_for_metric(
          label, *step,
          fmt::format("{}{} is missing, but the {} has it",
                      prefix.empty() ? "" : "the evaluation's ", name, other_));
    }
  }
}

void Comparison::metrics(const Metrics& ours, const Metrics& theirs, Unmatched unmatched) {
  named_series("", ours, theirs, unmatched, &Limits::for_metric);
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
  named_series("evaluation ", before_step(ours, parted_at_), before_step(theirs, parted_at_),
               unmatched, &Limits::for_evaluation);
}

void Comparison::records(const Record& ours, const Record& theirs) {
  skips(ours, theirs);
  const auto comparable = [&](const Record& record) {
    Metrics kept = before_step(without_overflows(record.metrics, record.skipped), parted_at_);
    // The loss comes before the overflow.
    const auto loss = record.metrics.find("loss");
    if (loss != record.metrics.end() && loss->second.contains(parted_at_)) {
      kept["loss"][parted_at_] = loss->second.at(parted_at_);
    }
    return kept;
  };
  metrics(comparable(ours), comparable(theirs), Unmatched::kFails);
  evaluations(ours.evaluations, theirs.evaluations, Unmatched::kAllPass);
  tensors(ours, theirs);
  blame_other_samples(ours, theirs, other_, findings_);
}

std::optional<Limit> Comparison::limit_for(const TensorKey& key) {
  const bool is_first = key.step <= first_update_;
  const std::optional<Limit> limit = limits_.for_tensor(key.role, is_first);
  const std::string role = fmt::format("`{}`", key.role);
  if (limit && limit->share() >= 1)
    leave_out(role + " element by element", "the noise is as large as the values");
  if (limit) return limit;
  if (has_noise_band(key.role) && !is_first) {
    leave_out_unlimited(role, key.role.name(),
                        "after the first update, `native` has no band for tensors");
  } else {
    leave_out_unlimited(role, key.role.name(), kOnlyInExact);
  }
  return std::nullopt;
}

void Comparison::leave_out_unlimited(const std::string& what, const std::string& name,
                                     const char* otherwise) {
  leave_out(what, limits_.ignores(name) || limits_.ignores_by_default()
                      ? "`tolerance` says `ignore`"
                      : otherwise);
}

void Comparison::leave_out_one_sided(const Role& role, bool ours) {
  leave_out(fmt::format("some `{}`", role),
            fmt::format(fmt::runtime(ours ? "the {} has none" : "only the {} has it"), other_));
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
    if (limits_.ignores(key.role) || theirs.contains(key)) continue;
    if (sizes.contains({key.step, key.role}) && key.role.traits().presence == Presence::kBoth) {
      one_sided(key, true);
    } else {
      leave_out_one_sided(key.role, true);
    }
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
  if (!theirs.digest.empty() && !limits_.is_strict())
    return leave_out(fmt::format("`{}`", key.role), kOnlyInExact);
  const std::optional<Limit> limit = limit_for(key);
  if (!limit) return;
  if (ours.digest != theirs.digest) {
    plot(key, 1, 0);
    return findings_.add(key, std::nullopt,
                         fmt::format("the `{}` bytes or scales are not the {}'s\n{} here, {} there",
                                     key.role, other_, ours.digest, theirs.digest));
  }
  const double difference = std::abs(ours.norm - theirs.norm);
  plot(key, difference == 0 ? 0 : difference / size, theirs.digest.empty() ? limit->share() : 0);
  if (difference <= limit->share() * size + limit->absolute) return;
  findings_.add(
      key, std::nullopt,
      with_hint(fmt::format("the norm of `{}` is {}, and {} in the {}\nthat is {}, "
                            "where {:.2g} is allowed",
                            key.role, ours.norm, theirs.norm, other_,
                            gap_text(ours.norm, theirs.norm, difference / size), limit->share())));
}

void Comparison::plot(const TensorKey& key, double error, double limit) {
  ++compared_;
  role_steps_[key.role].insert(key.step);
  divergence_.plot(key, error, limit);
}

std::string Comparison::compared_text() const {
  Strings parts;
  add_by_steps({metric_steps_.begin(), metric_steps_.end()}, parts);
  std::vector<std::pair<std::string, std::set<int>>> others;
  for (const auto& [role, steps] : role_steps_)
    others.emplace_back(fmt::format("`{}`", role), steps);
  others.emplace_back("statistics", statistic_steps_);
  others.emplace_back("the optimizer's settings", setting_steps_);
  add_by_steps(others, parts);
  return join(parts, "; ");
}

CheckSummary Comparison::conclude(Json& evidence) {
  if (compared_ == 0 && findings_.empty()) {
    findings_.add(
        {.message = fmt::format("nothing could be compared with the {}\nthe two share no value, "
                                "or `tolerance` names none that they share",
                                other_)});
  }
  if (!findings_.empty() && !divergence_.empty() && !evidence.contains("divergence")) {
    evidence["divergence"] = divergence_.to_json(other_, findings_);
  }
  CheckSummary summary{
      .basis = limits_.basis(), .note = limits_.description(), .compared = compared_text()};
  if (!gradient_limits_.empty()) summary.note = gradient_limits_ + "; " + summary.note;
  for (auto [why, items] : left_out_) {
    // An evaluation that one baseline lacks may have been compared with another.
    std::erase_if(items, [&](const std::string& item) { return metric_steps_.contains(item); });
    if (!items.empty())
      summary.not_compared.push_back(fmt::format("{}: {}", fmt::join(items, ", "), why));
  }
  return summary;
}

}  // namespace fp8check
