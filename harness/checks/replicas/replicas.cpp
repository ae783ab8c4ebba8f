// `replicas`: pieces cover each tensor, and all copies of a value have the same bits.
#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/check.h"
#include "harness/checks/compare/closeness.h"
#include "harness/checks/compare/token_rows.h"
#include "harness/checks/coverage.h"
#include "harness/checks/replicas/copies.h"

namespace fp8check {
namespace {

// What an excerpt leaves out is known only by its digests.
void check_summaries(const TensorKey& key, const WholeTensor& whole, Findings& findings) {
  std::map<std::string, const PieceSummary*> firsts;
  for (const PieceSummary& piece : whole.pieces) {
    const PieceSummary& first = *firsts.emplace(piece.place, &piece).first->second;
    if (first.digest == piece.digest) continue;
    return findings.add(key, piece.rank,
                        fmt::format("`{}` has another digest than its copy on rank {}\n{}",
                                    key.role, first.rank, kSeeWhole));
  }
  if (whole.copies() == 0 && key.role != Role::kInitial) {
    findings.add(key, std::nullopt,
                 fmt::format("the ranks' pieces of `{}` do not add up to its shape of {}", key.role,
                             extents_text(whole.shape)));
  }
}

void check_pieces(const TensorKey& key, const Tensor& tensor, const CheckInput& input) {
  // A rank leaves out first weights that it later replaces.
  if (tensor.gap && key.role != Role::kInitial) {
    return input.findings.add(key, std::nullopt,
                              fmt::format("no rank sent the element {} of `{}`, whose shape is {}",
                                          position_text(tensor.shape, *tensor.gap), key.role,
                                          extents_text(tensor.shape)));
  }
  if (tensor.description.local) return;
  require_equal_copies(key, tensor, input.findings);
  if (tensor.excerpt_of) check_summaries(key, *tensor.excerpt_of, input.findings);
}

void check_working_copy(const TensorKey& key, const Tensor& copy, const CheckInput& input) {
  const Tensor* master = input.record.whole_tensor(key.in_role(Role::kMaster));
  if (!input.record.tensors.contains(key.in_role(Role::kMaster))) {
    return input.findings.add(key, std::nullopt, "`param` has no `master` to be checked against");
  }
  if (master == nullptr || copy.gap || copy.pieces.empty()) return;
  if (master->shape != copy.shape) {
    return input.findings.add(key, std::nullopt, "`param` does not have the shape of its master");
  }
  const Dtype dtype = copy.pieces[0].dtype;
  TensorReader copies(copy);
  TensorReader masters(*master);
  Chunk<double> stored;
  Chunk<double> source;
  int64_t differing = 0;
  int64_t first = 0;
  std::string values;
  for_each_chunk(copy.count(), [&](int64_t global, int64_t length) {
    copies.values(global, length, stored.data());
    masters.values(global, length, source.data());
    if (dtype != Dtype::kF64) round_in_place(source.data(), length, dtype);
    if (largest_difference(stored.data(), source.data(), length) == 0) return;
    for (int64_t i = 0; i < length; ++i) {
      if (same_number(stored[i], source[i]) || differing++ > 0) continue;
      first = global + i;
      values = fmt::format("stored {}, expected {}", stored[i], source[i]);
    }
  });
  if (differing == 0) return;
  input.findings.add(key, copies.rank_at(first),
                     fmt::format("{} of {} values that the forward pass used are not the master "
                                 "weight\nfirst at {}: {}",
                                 with_commas(differing), with_commas(copy.count()),
                                 position_text(copy.shape, first), values));
}

void check_metric_copies(const PhaseRecord& phase, Metrics RankRecord::*kind, Findings& findings) {
  Metrics seen;
  std::set<std::string> reported;
  for (const auto& [rank, own] : phase.ranks) {
    for (const auto& [name, readings] : own.*kind) {
      for (const auto& [step, reading] : readings) {
        const auto first = seen[name].emplace(step, reading).first;
        if (same_number(first->second.value, reading.value) || !reported.insert(name).second)
          continue;
        findings.add_for_metric(
            name, step,
            fmt::format("{} is {} here, and {} on a lower rank\nmetrics are those of the "
                        "whole model and the global batch",
                        name, reading.value, first->second.value),
            rank);
      }
    }
  }
}

void check_skips(const PhaseRecord& phase, Findings& findings) {
  for (const int step : phase.skipped) {
    for (const auto& [rank, own] : phase.ranks) {
      if (own.skipped.contains(step)) continue;
      return findings.add({.step = step,
                           .rank = rank,
                           .message = "this rank did not skip the update, but another did\n"
                                      "an overflow on one rank must reach all of them"});
    }
  }
}

// What a rank sends of the weights at one captured step, it must send at all of them.
void check_captures_of(int rank, const RankRecord& own, const std::vector<int>& steps,
                       const PhaseRecord& phase, Findings& findings) {
  std::set<std::pair<std::string, Role>> usual;
  for (const auto& [step, sent] : own.sent) {
    for (const auto& [name, role] : sent) {
      if (role.traits().at_every_capture) usual.emplace(name, role);
    }
  }
  for (const int step : steps) {
    if (!own.sent.contains(step)) {
      return findings.add({.step = step,
                           .rank = rank,
                           .message = "no tensor was sent, though the step is in `capture`"});
    }
    for (const auto& [name, role] : usual) {
      if (own.sent.at(step).contains({name, role})) continue;
      if (role.traits().stage == Stage::kBackward && own.skipped.contains(step)) continue;
      // A weight that a step did not use has no gradient. `update` sees that it does not move.
      if (role == Role::kGrad && phase.updates.contains(step)) continue;
      findings.add({step, name, role}, rank,
                   fmt::format("`{}` is missing, though it was sent at another step", role));
    }
  }
}

// A rank may leave all tensors to the others, unless the manifest requires this check. A whole
// phase may not: the comparisons take its steps for ones that were not captured.
void check_captures(const PhaseRecord& phase, const CheckInput& input) {
  std::vector<int> steps = input.spec.capture;
  std::erase_if(steps, [&](int step) { return !phase.steps.contains(step); });
  const auto is_silent = [](const auto& entry) { return entry.second.sent.empty(); };
  const bool all_must_send = input.spec.required_checks.contains("replicas") ||
                             std::all_of(phase.ranks.begin(), phase.ranks.end(), is_silent);
  for (const auto& [rank, own] : phase.ranks) {
    if (all_must_send || !own.sent.empty())
      check_captures_of(rank, own, steps, phase, input.findings);
  }
}

// Statistics are those of the global batch. `quantization` computes them again from the recorded
// microbatches, and so would agree with a trainer that left the same ones out.
void check_microbatches(const CheckInput& input) {
  const Record& record = input.record;
  std::map<int, int> counts;
  std::set<TensorKey> checked;
  for (const StatedStatistics& line : record.statistics) {
    TensorKey key = line.tensor;
    if (key.role.traits().presence == Presence::kOwnRun || !checked.insert(key).second) continue;
    if (is_routed_expert(key.name)) continue;  // a microbatch may send it no token
    const TokenRows recorded(record, key);
    if (recorded.microbatches.empty() || recorded.microbatches.contains(-1)) continue;
    if (!counts.contains(key.step))
      counts[key.step] = record.microbatch_count(key.step).value_or(0);
    const int count = counts.at(key.step);
    const auto held =
        std::distance(recorded.microbatches.begin(), recorded.microbatches.lower_bound(count));
    if (held == count) continue;
    input.findings.add(
        key, line.rank,
        fmt::format("the statistics are over {} of the step's {} microbatches", held, count));
  }
}

bool has_copies(const Tensor& tensor) {
  const auto overlaps_first = [&](const Piece& piece) {
    return piece.place.may_overlap(tensor.pieces[0].place);
  };
  return tensor.pieces.size() > tensor.distinct.size() ||
         (!tensor.pieces.empty() &&
          std::any_of(tensor.pieces.begin() + 1, tensor.pieces.end(), overlaps_first));
}

CheckSummary summary_of_replicas(const Record& record) {
  int64_t copied = 0;
  int64_t working = 0;
  std::set<std::string> local;
  std::set<std::string> excerpts;
  for (const auto& [key, tensor] : record.tensors) {
    if (tensor.excerpt_of) excerpts.insert(key.name);
    if (tensor.description.local) local.insert(key.name);
    if (!tensor.description.local && has_copies(tensor)) ++copied;
    if (key.role == Role::kParam) ++working;
  }
  CheckSummary summary{.basis = "bitwise"};
  summary.compared = fmt::format("the pieces of {} at {}, of which {} have copies on several ranks",
                                 counted(std::ssize(record.tensors), "tensor"),
                                 steps_text(record.captured_steps()), with_commas(copied));
  if (working > 0)
    summary.compared += fmt::format("; {} against masters", counted(working, "working weight"));
  if (!local.empty())
    summary.not_compared.push_back(names_text(local) + ": each rank has its own (`local`)");
  if (!excerpts.empty()) {
    summary.not_compared.push_back(fmt::format(
        "most elements of {} and those of their scales that cover more than a tile: such large "
        "matrices are recorded as excerpts, with the digests and norms of the rest",
        counted(std::ssize(excerpts), "weight")));
  }
  const auto is_unbounded = [&](const StatedStatistics& line) {
    return record.describe(line.tensor).per_microbatch &&
           !record.microbatches.contains(line.tensor.step) &&
           line.tensor.role.traits().presence != Presence::kOwnRun;
  };
  if (std::ranges::any_of(record.statistics, is_unbounded)) {
    summary.not_compared.emplace_back(
        "whether statistics cover the last microbatches: the steps state no `microbatches`");
  }
  std::set<std::string> silent;
  for (const PhaseRecord& phase : record.phases) {
    for (const auto& [rank, own] : phase.ranks) {
      if (own.sent.empty()) silent.insert(fmt::format("rank {}", rank));
    }
  }
  if (!silent.empty())
    summary.not_compared.push_back(
        fmt::format("the copies on {}: no tensor was sent from there", names_text(silent)));
  return summary;
}

}  // namespace

CheckSummary check_replicas(const CheckInput& input) {
  const Record& record = input.record;
  for (const PhaseRecord& phase : record.phases) {
    check_metric_copies(phase, &RankRecord::metrics, input.findings);
    check_metric_copies(phase, &RankRecord::evaluations, input.findings);
    check_skips(phase, input.findings);
  }
  if (record.tensors.empty()) return CheckSummary::no_evidence("the trainer recorded no tensors");
  for (const PhaseRecord& phase : record.phases) check_captures(phase, input);
  for (const auto& [key, tensor] : record.tensors) {
    check_pieces(key, tensor, input);
    if (key.role == Role::kParam) check_working_copy(key, tensor, input);
  }
  check_microbatches(input);
  return summary_of_replicas(record);
}

}  // namespace fp8check
