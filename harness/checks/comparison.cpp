// Metrics, summaries, and the map of divergence. compare_records.cpp has the tensors.
#include "harness/checks/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/difference.h"

namespace fp8check {
namespace {

constexpr size_t kMostMapRows = 400;
constexpr size_t kMostMapSteps = 64;

double relative_difference(double ours, double theirs) {
  return ours == theirs ? 0 : std::abs(ours - theirs) / std::abs(theirs != 0 ? theirs : ours);
}

// Equal values that were printed alike have equal digits; otherwise each may be off by its
// rounding.
double rounding_allowance(const Reading& a, const Reading& b, double tolerated) {
  const bool alike = a.resolution == b.resolution && tolerated < a.resolution;
  return (alike ? a.resolution : a.resolution + b.resolution) * (1 + 1e-6);
}

std::optional<int> first_step_only_in(const Readings& some, const Metrics& others,
                                      const std::string& name) {
  const auto other = others.find(name);
  for (const auto& [step, reading] : some) {
    if (other == others.end() || !other->second.contains(step)) return step;
  }
  return std::nullopt;
}

}  // namespace

double largest_reading(const Readings& readings) {
  double largest = 0;
  for (const auto& [step, reading] : readings) {
    if (std::isfinite(reading.value)) largest = std::max(largest, std::abs(reading.value));
  }
  return largest;
}

SeriesDifference series_difference(const Readings& ours, const Readings& theirs,
                                   const Limit& limit) {
  SeriesDifference found;
  const double floor = limit.absolute + limit.of_largest * largest_reading(theirs);
  for (const auto& [step, other] : theirs) {
    const auto own = ours.find(step);
    if (own == ours.end()) continue;
    ++found.shared;
    const double relative = relative_difference(own->second.value, other.value);
    if (!std::isnan(found.largest) && !(relative <= found.largest)) {
      found.largest = relative;
      found.largest_step = step;
    }
    const double difference = std::abs(own->second.value - other.value);
    const double tolerated = floor + limit.of_value * std::abs(other.value);
    const double allowed = tolerated + rounding_allowance(own->second, other, tolerated);
    if ((std::isfinite(difference) && difference <= allowed) || found.beyond++ > 0) continue;
    found.first_step = step;
    found.allowed_at_first = other.value != 0 ? allowed / std::abs(other.value) : 0;
  }
  return found;
}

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
  findings_.add({"", found.first_step, "", label, std::nullopt, with_hint(message)});
}

void Comparison::metrics(const Metrics& ours, const Metrics& theirs, Unmatched unmatched) {
  for (const auto& [name, readings] : theirs) {
    const std::optional<Limit> limit = limits_.for_metric(name);
    if (!limit) continue;
    if (ours.contains(name)) series(name, ours.at(name), readings, *limit);
    if (const auto step = first_step_only_in(readings, ours, name);
        step && unmatched != Unmatched::kAllPass) {
      findings_.add({"", step, "", name, std::nullopt,
                     fmt::format("{} is missing, but the {} has it", name, other_)});
    }
  }
  // An option that the other side resets may bring metrics of its own, but not these.
  for (const std::string name : {"loss", "grad_norm"}) {
    if (unmatched != Unmatched::kFails || !ours.contains(name) || limits_.ignores(name)) continue;
    if (const auto step = first_step_only_in(ours.at(name), theirs, name)) {
      findings_.add({"", step, "", name, std::nullopt,
                     fmt::format("the {} has no {} at this step", other_, name)});
    }
  }
}

void Comparison::evaluations(const Metrics& ours, const Metrics& theirs, Unmatched unmatched) {
  for (const auto& [name, readings] : theirs) {
    const std::optional<Limit> limit = limits_.for_metric(name);
    if (limit && ours.contains(name)) series("evaluation " + name, ours.at(name), readings, *limit);
    if (const auto step = first_step_only_in(readings, ours, name);
        step && unmatched != Unmatched::kAllPass) {
      findings_.add(
          {"", step, "", "evaluation " + name, std::nullopt,
           fmt::format("the evaluation's {} is missing, but the {} has it", name, other_)});
    }
  }
}

void Comparison::one_sided(const TensorKey& key, bool ours) {
  findings_.add(key, std::nullopt,
                ours ? fmt::format("the {} has no `{}` of this name", other_, key.role)
                     : fmt::format("`{}` is missing, but the {} has it", key.role, other_));
}

void Comparison::summaries(const RunSummary& ours, const RunSummary& theirs, Unmatched unmatched) {
  metrics(ours.metrics, theirs.metrics, unmatched);
  evaluations(ours.evaluations, theirs.evaluations);
  RoleSizes sizes;
  for (const auto& [key, other] : theirs.tensors) {
    sizes[{key.step, key.role}] = std::max(sizes[{key.step, key.role}], other.norm);
  }
  for (const auto& [key, own] : ours.tensors) {
    if (unmatched == Unmatched::kAllPass || limits_.ignores(key.role)) continue;
    if (sizes.contains({key.step, key.role}) && !theirs.tensors.contains(key)) one_sided(key, true);
  }
  for (const auto& [key, other] : theirs.tensors) {
    const auto own = ours.tensors.find(key);
    if (own == ours.tensors.end() && unmatched != Unmatched::kAllPass &&
        !limits_.ignores(key.role)) {
      one_sided(key, false);
    }
    const std::optional<Limit> limit = limits_.for_tensor(key.role, key.step);
    if (own == ours.tensors.end() || !limit || (!other.digest.empty() && !limits_.is_strict()))
      continue;
    const double size = size_of(other.norm, sizes[{key.step, key.role}]);
    const double share = limit->of_value + limit->of_largest;
    const double difference = std::abs(own->second.norm - other.norm);
    if (own->second.digest != other.digest) {
      plot(key, 1, 0);
      findings_.add(key, std::nullopt,
                    fmt::format("the `{}` bytes or scales are not the {}'s\n{} here, {} there",
                                key.role, other_, own->second.digest, other.digest));
      continue;
    }
    plot(key, difference == 0 ? 0 : difference / size, other.digest.empty() ? share : 0);
    if (difference <= share * size + limit->absolute) continue;
    findings_.add(key, std::nullopt,
                  with_hint(fmt::format("the norm of `{}` is {}, and {} in the {}\nthat is {:.2g} "
                                        "relative, where {:.2g} is allowed",
                                        key.role, own->second.norm, other.norm, other_,
                                        difference / size, share)));
  }
}

void Comparison::plot(const TensorKey& key, double error, double limit) {
  ++compared_;
  DivergenceRow& row = rows_[{key.name, key.role}];
  row.errors[key.step] = max_or_nan(row.errors[key.step], error);
  row.limit = limit;
}

void Comparison::conclude(Json& evidence) {
  if (compared_ == 0 && findings_.empty()) {
    findings_.add(
        {.message = fmt::format("nothing could be compared with the {}\nthe two share no value, "
                                "or `tolerance` names none that they share",
                                other_)});
  }
  if (findings_.empty() || rows_.empty() || evidence.contains("divergence")) return;
  // The steps up to the first failure are thinned out, so that it and those after it are shown.
  std::set<int> steps;
  std::vector<Failure> rows;
  for (const auto& [name, row] : rows_) {
    rows.push_back({.tensor = name.first, .role = name.second});
    for (const auto& [step, error] : row.errors) steps.insert(step);
  }
  const int first_bad = findings_.failures().front().step.value_or(1);
  while (steps.size() > kMostMapSteps) {
    steps.erase(*steps.begin() < first_bad - 2 ? steps.begin() : std::prev(steps.end()));
  }
  const auto holds = [&](const Failure& name) {
    const DivergenceRow& row = rows_.at({name.tensor, name.role});
    return std::all_of(row.errors.begin(), row.errors.end(),
                       [&](auto& at) { return at.second <= row.limit; });
  };
  if (rows.size() > kMostMapRows) std::erase_if(rows, holds);
  std::stable_sort(rows.begin(), rows.end(), findings_.order());
  rows.resize(std::min(rows.size(), kMostMapRows));

  Json& map =
      evidence["divergence"] = {{"against", other_}, {"steps", steps}, {"rows", Json::array()}};
  for (const Failure& name : rows) {
    const DivergenceRow& row = rows_.at({name.tensor, name.role});
    Json errors = Json::array();
    for (const int step : steps) {
      const auto error = row.errors.find(step);
      errors.push_back(
          error == row.errors.end()
              ? Json()
              : number_to_json(parse_real(fmt::format("{:.3g}", error->second)).value_or(NAN)));
    }
    map["rows"].push_back(
        {{"tensor", name.tensor}, {"role", name.role}, {"error", errors}, {"limit", row.limit}});
  }
}

}  // namespace fp8check
