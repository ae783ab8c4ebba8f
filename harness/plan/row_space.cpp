#include "harness/plan/row_space.h"

#include <limits>

namespace fp8check {
namespace {

// In steps of the search; evaluating a constraint counts by its axes.
constexpr int64_t kMostEffort = 10'000'000;
constexpr int64_t kEffortOfAxis = 10;

}  // namespace

RowSpace::RowSpace(std::vector<int> sizes, std::vector<Constraint> constraints)
    : sizes_(std::move(sizes)),
      constraints_(std::move(constraints)),
      constraints_on_(sizes_.size()),
      answers_(constraints_.size()),
      dead_ends_(sizes_.size()) {
  for (size_t i = 0; i < constraints_.size(); ++i) {
    if (constraints_[i].axes.empty()) constraints_[i].axes = {0};
    for (const int axis : constraints_[i].axes) constraints_on_[axis].push_back(i);
  }
}

bool RowSpace::allows(size_t constraint, const Row& row) {
  const Constraint& own = constraints_[constraint];
  const auto evaluate = [&](const std::function<bool(const Row&)>& test) {
    effort_ += kEffortOfAxis * std::ssize(own.axes);
    return test(row);
  };
  uint64_t code = 0;
  bool fits = true;
  for (const int axis : own.axes) {
    if (row[axis] == kOpen) return !own.rules_out || !evaluate(own.rules_out);
    fits = fits && code < std::numeric_limits<uint64_t>::max() / sizes_[axis];
    code = code * sizes_[axis] + row[axis];
  }
  if (!fits) return evaluate(own.allows);
  const auto [answer, is_new] = answers_[constraint].try_emplace(code);
  if (is_new) answer->second = evaluate(own.allows);
  return answer->second;
}

bool RowSpace::allows_at(const Row& row, int axis) {
  for (const size_t constraint : constraints_on_[axis]) {
    if (allows(constraint, row)) continue;
    last_refusal_ = constraint;
    return false;
  }
  return true;
}

bool RowSpace::complete(Row& row) {
  effort_ = 0;
  for (size_t constraint = 0; constraint < constraints_.size(); ++constraint) {
    if (!allows(constraint, row)) return false;
  }
  return search(row);
}

// Backtracking that takes first the axes on which earlier searches failed.
bool RowSpace::search(Row& row) {
  if (++effort_ > kMostEffort) throw SearchTooLong(last_refusal_);
  int axis = kOpen;
  for (int other = 0; other < static_cast<int>(row.size()); ++other) {
    if (row[other] == kOpen && (axis == kOpen || dead_ends_[other] > dead_ends_[axis]))
      axis = other;
  }
  if (axis == kOpen) return true;
  for (row[axis] = 0; row[axis] < sizes_[axis]; ++row[axis]) {
    if (allows_at(row, axis) && search(row)) return true;
    if (constraints_on_[axis].empty()) break;
  }
  row[axis] = kOpen;
  if (!constraints_on_[axis].empty()) ++dead_ends_[axis];
  return false;
}

}  // namespace fp8check
