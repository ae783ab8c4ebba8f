// The part of a Comparison for tensors whose rows are tokens: inputs, activations and their
// gradients.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/difference.h"
#include "harness/checks/compare/token_rows.h"

namespace fp8check {
namespace {

// Without their microbatch.
std::set<TensorKey> token_keys(const Record& record) {
  std::set<TensorKey> keys;
  for (const auto& [key, tensor] : record.tensors) {
    if (tensor.description.per_microbatch) keys.insert({key.step, key.name, key.role});
  }
  return keys;
}

std::string rows_text(const TokenRows& side) {
  std::string text = counted(std::ssize(side.rows), "row");
  if (side.width) text += fmt::format(" of {}", with_commas(*side.width));
  const auto count = std::ssize(side.microbatches);
  return fmt::format("{} in {} microbatch{}", text, with_commas(count), count == 1 ? "" : "es");
}

std::string row_text(const TokenRow& row) {
  return row.id ? fmt::format("sample {}, token {}", (*row.id)[0], (*row.id)[1]) : "some row";
}

// A trainer that averages gradients over N ranks only after the backward pass has N times ours in
// it. That is one factor for the whole pass, so it is read from the gradient that comes first.
double gradient_factor(const std::vector<TensorKey>& keys, int step, const Record& ours,
                       const Record& theirs, const Findings& findings) {
  std::optional<std::pair<FlowPlace, double>> first;
  for (const TensorKey& key : keys) {
    if (key.step != step || key.role != Role::kGradient) continue;
    const FlowPlace place = findings.place_of(key);
    if (first && !(place < first->first)) continue;
    const double ratio = TokenRows(ours, key).norm / TokenRows(theirs, key).norm;
    if (std::isnormal(ratio)) first = {place, ratio};
  }
  return first ? round_factor(first->second) : 1;
}

}  // namespace

void Comparison::token_tensors(const Record& ours, const Record& theirs, const RoleSizes& sizes) {
  const std::set<TensorKey> our_keys = token_keys(ours);
  const std::set<TensorKey> their_keys = token_keys(theirs);
  std::set<TensorKey> either = our_keys;
  either.insert(their_keys.begin(), their_keys.end());
  std::vector<TensorKey> shared;
  for (const TensorKey& key : either) {
    if (!is_comparable(key, ours, theirs)) continue;
    if (our_keys.contains(key) && their_keys.contains(key)) {
      shared.push_back(key);
    } else {
      leave_out_one_sided(key.role, our_keys.contains(key));
    }
  }
  std::map<int, double> factors;
  for (const TensorKey& key : shared) {
    const bool is_gradient = key.role == Role::kGradient || key.role.source() == Role::kGradient;
    if (is_gradient && !limits_.is_bitwise() && !factors.contains(key.step)) {
      factors[key.step] = gradient_factor(shared, key.step, ours, theirs, findings_);
    }
    const double factor = is_gradient && factors.contains(key.step) ? factors.at(key.step) : 1;
    if (factor != 1) {
      leave_out(
          "the scale of `gradient`",
          fmt::format("all of it is {:.3g} times the {}'s, as where ranks average gradients later",
                      factor, other_));
      if (key.role.is_cast()) continue;  // another scale rounds to other codes
    }
    const TokenRows own(ours, key);
    const TokenRows other(theirs, key);
    if (own.has_gap || other.has_gap) continue;  // `replicas` reports that
    token_rows(key, own, other, factor, size_of(other.largest, sizes.at({key.step, key.role})));
  }
}

void Comparison::token_rows(TensorKey key, const TokenRows& ours, const TokenRows& theirs,
                            double factor, double size) {
  if (factor == 1 && have_same_layout(ours, theirs)) {
    for (const auto& [microbatch, tensor] : ours.microbatches) {
      key.microbatch = microbatch;
      values(key, *tensor, *theirs.microbatches.at(microbatch), size);
    }
    return;
  }
  const bool by_ids = ours.has_ids && theirs.has_ids;
  const bool both_have_rows = !ours.rows.empty() && !theirs.rows.empty();
  if ((both_have_rows && (!ours.width || ours.width != theirs.width)) ||
      (!by_ids && ours.rows.size() != theirs.rows.size())) {
    return findings_.add(
        key, std::nullopt,
        fmt::format("`{}` has {}, and {} in the {}\nrecord every microbatch, and give `rows` if "
                    "the layout pads or reorders them",
                    key.role, rows_text(ours), rows_text(theirs), other_));
  }
  const std::optional<Limit> limit = limit_for(key);
  const double allowed = limit ? limit->share() * size + limit->absolute : INFINITY;
  const RowDifference found = by_ids ? difference_by_ids(ours, theirs, factor, allowed)
                                     : difference_of_sorted_columns(ours, theirs, factor, allowed);
  if (!unmatched_rows(key, ours, theirs, found) || !limit) return;
  if (!by_ids)
    leave_out(fmt::format("the order of the rows of `{}`", key.role), "the record gives no `rows`");
  const double error = found.largest == 0 ? 0 : found.largest / size;
  plot(key, error, limit->share());
  if (found.beyond == 0) return;
  key.microbatch = found.row->microbatch;
  findings_.add(
      key, TensorReader(*found.row->tensor).rank_at(found.row->first + found.column),
      with_hint(
          key,
          fmt::format(
              "{} of {} `{}` values differ from the {}'s, by up to {:.2g} of the largest where "
              "{:.2g} is allowed\nworst at {}, feature {}: {} here, {} there",
              with_commas(found.beyond), with_commas(found.compared), key.role, other_, error,
              limit->share(), by_ids ? row_text(*found.row) : "some row", found.column, found.ours,
              found.theirs)));
}

// In `native`, noise may send a few tokens to another expert. It cannot take away a whole sample.
bool Comparison::unmatched_rows(const TensorKey& key, const TokenRows& ours,
                                const TokenRows& theirs, const RowDifference& found) {
  if (found.only_ours.empty() && found.only_theirs.empty()) return true;
  const bool looks_routed = ours.microbatches.size() == theirs.microbatches.size() &&
                            !found.only_ours.empty() && !found.only_theirs.empty() &&
                            2 * found.only_theirs.size() < theirs.rows.size();
  if (!limits_.is_strict() && key.role != Role::kInput &&
      (looks_routed || is_routed_expert(key.name))) {
    leave_out(fmt::format("some rows of `{}`", key.role),
              "each run holds a few tokens that the other does not");
    return true;
  }
  const bool lacks = !found.only_theirs.empty();
  findings_.add(key, std::nullopt,
                fmt::format("`{}` has {}, and {} in the {}\n{} is only {}", key.role,
                            rows_text(ours), rows_text(theirs), other_,
                            row_text(*(lacks ? found.only_theirs : found.only_ours).front()),
                            lacks ? "there" : "here"));
  return false;
}

}  // namespace fp8check
