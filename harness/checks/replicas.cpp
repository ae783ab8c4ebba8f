// `replicas`: pieces cover each tensor, and all copies of a value have the same bits.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "harness/checks/check.h"

namespace fp8check {
namespace {

struct Disagreement {
  int64_t shared = 0;
  int64_t differing = 0;
  int64_t first = 0;  // in the tensor
  const uint8_t* first_in_a = nullptr;
  const uint8_t* first_in_b = nullptr;
};

// The pieces have one type. Both are walked in the tensor's order.
Disagreement compare_pieces(const Piece& a, const Piece& b, BytePicture* picture) {
  Disagreement found;
  const int64_t width = width_of(a.dtype);
  for (int64_t in_a = 0, in_b = 0; in_a < a.place.count && in_b < b.place.count;) {
    const Stretch x = a.place.at_local(in_a);
    const Stretch y = b.place.at_local(in_b);
    if (x.global != y.global) {
      (x.global < y.global ? in_a : in_b) +=
          std::min(std::abs(x.global - y.global), (x.global < y.global ? x : y).length);
      continue;
    }
    const int64_t length = std::min(x.length, y.length);
    const bool equal = std::memcmp(a.at(in_a), b.at(in_b), length * width) == 0;
    for (int64_t i = 0; i < length && !equal; ++i) {
      if (std::memcmp(a.at(in_a + i), b.at(in_b + i), width) == 0) continue;
      if (found.differing == 0)
        found = {found.shared, 0, x.global + i, a.at(in_a + i), b.at(in_b + i)};
      ++found.differing;
      if (picture != nullptr) picture->mark(x.global + i);
    }
    found.shared += length;
    in_a += length;
    in_b += length;
  }
  return found;
}

std::string element_text(Dtype dtype, const uint8_t* stored) {
  if (is_fp8(dtype)) return code_text(*stored, dtype);
  double value = 0;
  widen(dtype, stored, 1, &value);
  return dtype == Dtype::kF64 ? fmt::format("{}", value)
                              : fmt::format("{}", static_cast<float>(value));
}

bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

// Whether `copy` agrees with `model`; if not, it is blamed.
bool require_agreement(const TensorKey& key, const Piece& model, const Piece& copy,
                       Findings& findings) {
  if (copy.dtype != model.dtype) {
    findings.add(key, copy.rank,
                 fmt::format("`{}` is {} here, and {} on rank {}", key.role, name_of(copy.dtype),
                             name_of(model.dtype), model.rank));
    return false;
  }
  BytePicture picture(copy.place.shape);
  BytePicture* drawn = is_fp8(copy.dtype) ? &picture : nullptr;
  if (const Disagreement found = compare_pieces(copy, model, drawn); found.differing > 0) {
    findings.add(key, copy.rank,
                 fmt::format("{} of {} `{}` values differ from their copies on rank {}\n"
                             "first at {}: {} here, {} there",
                             with_commas(found.differing), with_commas(found.shared), key.role,
                             model.rank, position_text(copy.place.shape, found.first),
                             element_text(copy.dtype, found.first_in_a),
                             element_text(copy.dtype, found.first_in_b)),
                 drawn);
    return false;
  }
  if (is_fp8(copy.dtype) && copy.place == model.place &&
      !same_bits(copy.inverse_scales(), model.inverse_scales())) {
    findings.add(
        key, copy.rank,
        fmt::format("the scales of `{}` differ from those on rank {}", key.role, model.rank));
    return false;
  }
  return true;
}

// Of the pieces in one place, the one that most others equal: the odd one out is to blame.
const Piece& majority_of(const Tensor& tensor, const Piece& first) {
  const Piece* leader = &first;
  int lead = 0;
  for (const Piece& piece : tensor.pieces) {
    if (piece.place != first.place || piece.dtype != first.dtype) continue;
    if (lead < 0) {
      leader = &piece;
      lead = 0;
    }
    const auto bytes = static_cast<size_t>(piece.place.count * width_of(piece.dtype));
    lead += std::memcmp(piece.data, leader->data, bytes) == 0 ? 1 : -1;
    if (lead == 0) lead = -1;
  }
  return lead > 0 ? *leader : first;
}

bool pieces_agree(const TensorKey& key, const Tensor& tensor, bool by_majority,
                  Findings& findings) {
  std::vector<const Piece*> models;
  for (const size_t index : tensor.distinct) {
    const Piece& model =
        by_majority ? majority_of(tensor, tensor.pieces[index]) : tensor.pieces[index];
    for (const Piece& copy : tensor.pieces) {
      if (&copy == &model || copy.place != model.place) continue;
      if (!require_agreement(key, model, copy, findings)) return false;
    }
    for (const Piece* earlier : models) {
      if (!require_agreement(key, *earlier, model, findings)) return false;
    }
    models.push_back(&model);
  }
  return true;
}

void check_pieces(const TensorKey& key, const Tensor& tensor, const Inquiry& inquiry) {
  if (tensor.gap) {
    return inquiry.findings.add(
        key, std::nullopt,
        fmt::format("no rank sent the element {} of `{}`, whose shape is {}",
                    position_text(tensor.shape, *tensor.gap), key.role,
                    extents_text(tensor.shape)));
  }
  // The vote reads every copy once more, so it is held only after a disagreement.
  Findings quick("", inquiry.record);
  if (!pieces_agree(key, tensor, false, quick)) pieces_agree(key, tensor, true, inquiry.findings);
}

void check_working_copy(const TensorKey& key, const Tensor& copy, const Inquiry& inquiry) {
  const Tensor* master = inquiry.record.whole_tensor(key.in_role("master"));
  if (master == nullptr || copy.gap || copy.pieces.empty()) return;
  if (master->shape != copy.shape) {
    return inquiry.findings.add(key, std::nullopt, "`param` does not have the shape of its master");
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
  inquiry.findings.add(key, copies.rank_at(first),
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
        findings.add({"", step, "", name, rank,
                      fmt::format("{} is {} here, and {} on a lower rank\nmetrics are those of the "
                                  "whole model and the global batch",
                                  name, reading.value, first->second.value)});
      }
    }
  }
}

// What a rank sends of the weights at one captured step, it must send at all of them.
void check_captures(const PhaseRecord& phase, const Inquiry& inquiry) {
  for (const auto& [rank, own] : phase.ranks) {
    std::set<std::pair<std::string, std::string>> usual;
    for (const auto& [step, sent] : own.sent) {
      std::copy_if(sent.begin(), sent.end(), std::inserter(usual, usual.end()),
                   [](const auto& entry) {
                     return entry.second == "master" || entry.second == "grad" ||
                            entry.second.starts_with("fp8");
                   });
    }
    const bool must_send = !own.sent.empty() || inquiry.spec.required_checks.contains("replicas");
    for (const int step : inquiry.spec.capture) {
      if (!phase.steps.contains(step) || !must_send) continue;
      if (!own.sent.contains(step)) {
        inquiry.findings.add({.step = step,
                              .rank = rank,
                              .message = "no tensor was sent, though the step is in `capture`"});
        break;
      }
      for (const auto& [name, role] : usual) {
        if (own.sent.at(step).contains({name, role})) continue;
        inquiry.findings.add(
            {step, name, role}, rank,
            fmt::format("`{}` is missing, though it was sent at another step", role));
      }
    }
  }
}

}  // namespace

Answer check_replicas(const Inquiry& inquiry) {
  const Record& record = inquiry.record;
  for (const PhaseRecord& phase : record.phases) {
    check_metric_copies(phase, &RankRecord::metrics, inquiry.findings);
    check_metric_copies(phase, &RankRecord::evaluations, inquiry.findings);
  }
  if (record.tensors.empty()) return Answer::no_evidence("the trainer recorded no tensors");
  for (const PhaseRecord& phase : record.phases) check_captures(phase, inquiry);
  for (const auto& [key, tensor] : record.tensors) {
    check_pieces(key, tensor, inquiry);
    if (key.role == "param") check_working_copy(key, tensor, inquiry);
  }
  return {.basis = "bitwise"};
}

}  // namespace fp8check
