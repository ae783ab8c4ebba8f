#include "harness/checks/replicas/copies.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace fp8check {
namespace {

using Copies = std::vector<const Piece*>;  // the pieces in one place, by rank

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

// Of two pieces in one place, with one type.
bool same_scales(const Piece& a, const Piece& b) {
  if (!is_fp8(a.dtype)) return true;
  const std::vector<float> x = a.inverse_scales();
  const std::vector<float> y = b.inverse_scales();
  return x.size() == y.size() && std::memcmp(x.data(), y.data(), x.size() * sizeof(float)) == 0;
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
  if (!copy.place.may_overlap(model.place)) return true;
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
  if (copy.place == model.place && !same_scales(copy, model)) {
    findings.add(
        key, copy.rank,
        fmt::format("the scales of `{}` differ from those on rank {}", key.role, model.rank));
    return false;
  }
  return true;
}

bool same_bytes(const Piece& a, const Piece& b) {
  return a.dtype == b.dtype && std::memcmp(a.data, b.data, a.place.count * width_of(a.dtype)) == 0;
}

// The one that most others equal, by the Boyer-Moore vote.
const Piece& majority_of(const Copies& copies) {
  const Piece* leader = copies[0];
  int lead = 0;
  for (const Piece* piece : copies) {
    if (lead == 0) leader = piece;
    lead += piece == leader || same_bytes(*piece, *leader) ? 1 : -1;
  }
  return lead > 0 ? *leader : *copies[0];
}

// The vote reads every copy once more, so it is held only after a disagreement.
void blame_odd_copy(const TensorKey& key, const Copies& copies, Findings& findings) {
  const Piece& model = majority_of(copies);
  for (const Piece* copy : copies) {
    if (!require_agreement(key, model, *copy, findings)) return;
  }
}

}  // namespace

void require_equal_copies(const TensorKey& key, const Tensor& tensor, Findings& findings) {
  std::map<Region, Copies> by_place;
  for (const Piece& piece : tensor.pieces) by_place[piece.place].push_back(&piece);
  Copies models;
  for (const size_t index : tensor.distinct) {
    const Copies& copies = by_place.at(tensor.pieces[index].place);
    const Piece& model = *copies[0];
    const auto agrees = [&](const Piece* copy) {
      return same_bytes(*copy, model) && same_scales(*copy, model);
    };
    if (!std::all_of(copies.begin() + 1, copies.end(), agrees))
      return blame_odd_copy(key, copies, findings);
    for (const Piece* earlier : models) {
      if (!require_agreement(key, *earlier, model, findings)) return;
    }
    models.push_back(&model);
  }
}

}  // namespace fp8check
