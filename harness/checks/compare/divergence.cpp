#include "harness/checks/compare/divergence.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace fp8check {
namespace {

constexpr size_t kMostMapRows = 400;
constexpr size_t kMostMapSteps = 64;

Json with_three_digits(double error) {
  return number_to_json(parse_real(fmt::format("{:.3g}", error)).value_or(NAN));
}

}  // namespace

void DivergenceMap::plot(const TensorKey& key, double error, double limit) {
  Row& row = rows_[{0, key.name, key.role}];
  row.errors[key.step] = max_or_nan(row.errors[key.step], error);
  row.limit = limit;
}

void DivergenceMap::replace(const TensorKey& key, double error, double limit) {
  rows_[{0, key.name, key.role}] = {{{key.step, error}}, limit};
}

// Early steps are dropped first, so that the first failure and what follows it are shown.
std::set<int> DivergenceMap::shown_steps(int first_bad) const {
  std::set<int> steps;
  for (const auto& [name, row] : rows_) {
    for (const auto& [step, error] : row.errors) steps.insert(step);
  }
  while (steps.size() > kMostMapSteps) {
    steps.erase(*steps.begin() < first_bad - 2 ? steps.begin() : std::prev(steps.end()));
  }
  return steps;
}

std::vector<TensorKey> DivergenceMap::shown_rows(const Findings& findings) const {
  std::multimap<FlowPlace, TensorKey> by_flow;
  for (const auto& [name, row] : rows_) {
    const auto within = [limit = row.limit](const auto& at) { return at.second <= limit; };
    if (rows_.size() <= kMostMapRows ||
        !std::all_of(row.errors.begin(), row.errors.end(), within)) {
      TensorKey key = name;
      key.step = row.errors.begin()->first;
      FlowPlace place = findings.place_of(key);
      place.step.reset();
      by_flow.emplace(std::move(place), name);
    }
  }
  std::vector<TensorKey> names;
  for (const auto& [place, name] : by_flow) {
    if (names.size() < kMostMapRows) names.push_back(name);
  }
  return names;
}

Json DivergenceMap::to_json(const std::string& against, const Findings& findings) const {
  const std::set<int> steps = shown_steps(findings.failures().front().step.value_or(1));
  Json rows = Json::array();
  for (const TensorKey& name : shown_rows(findings)) {
    const Row& row = rows_.at(name);
    Json errors = Json::array();
    for (const int step : steps) {
      errors.push_back(row.errors.contains(step) ? with_three_digits(row.errors.at(step)) : Json());
    }
    rows.push_back({{"tensor", name.name},
                    {"role", name.role.name()},
                    {"error", errors},
                    {"limit", row.limit}});
  }
  return {{"against", against}, {"steps", steps}, {"rows", rows}};
}

}  // namespace fp8check
