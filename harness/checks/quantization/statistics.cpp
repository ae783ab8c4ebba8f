// Stated statistics against the harness's own, from the recorded tensors.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "harness/checks/quantization/quantization.h"

namespace fp8check {
namespace {

// A stated value must lie from `low` to `high`, give or take the tolerance times `size`.
struct Recomputed {
  double low = 0;
  double high = low;
  double size = std::abs(high);
};

using RecomputedValues = std::map<std::string, Recomputed>;
using Microbatches = std::vector<std::pair<TensorKey, const Tensor*>>;

constexpr double kNoMinimum = std::numeric_limits<double>::infinity();

// Empty unless all are there and whole.
Microbatches microbatches_of(const Record& record, const StatedStatistics& stated) {
  const TensorKey& key = stated.tensor;
  Microbatches parts;
  for (auto part = record.tensors.lower_bound(key);
       part != record.tensors.end() && part->first.step == key.step &&
       part->first.name == key.name && part->first.role == key.role;
       ++part) {
    const auto counts = [&](const Piece& piece) { return stated.ranks.contains(piece.rank); };
    const std::vector<Piece>& pieces = part->second.pieces;
    if (!stated.ranks.empty() && std::none_of(pieces.begin(), pieces.end(), counts)) continue;
    if (part->second.gap) return {};
    parts.emplace_back(part->first, &part->second);
  }
  return parts;
}

template <typename Visit>
void for_each_value(const Tensor& tensor, Dtype via, Visit visit) {
  TensorReader reader(tensor);
  Chunk<double> values;
  for_each_chunk(tensor.count(), [&](int64_t global, int64_t length) {
    reader.values(global, length, values.data());
    if (via != Dtype::kF32) round_in_place(values.data(), length, via);
    for (int64_t i = 0; i < length; ++i) visit(global + i, values[i]);
  });
}

struct MagnitudeRange {
  double smallest = kNoMinimum;  // that is not 0
  double largest = 0;

  void add(double value) {
    if (value != 0) smallest = std::min(smallest, std::abs(value));
    largest = std::max(largest, std::abs(value));
  }
  double log2() const { return largest == 0 ? 0 : std::log2(largest) - std::log2(smallest); }
};

double largest_blockwise_range(const Microbatches& parts, const StatedStatistics& stated) {
  double widest = 0;
  for (const auto& [key, tensor] : parts) {
    if (tensor->count() == 0) continue;  // its other extents may be of any size
    const TileGrid tiles(tensor->shape, stated.block);
    std::vector<MagnitudeRange> ranges(tiles.count());
    for_each_value(*tensor, stated.via,
                   [&](int64_t at, double value) { ranges[tiles.tile_of(at)].add(value); });
    for (const MagnitudeRange& range : ranges) widest = std::max(widest, range.log2());
  }
  return widest;
}

void recompute_plain(const Microbatches& parts, const StatedStatistics& stated,
                     RecomputedValues& values) {
  double count = 0, mean = 0, spread = 0, absolute = 0, squares = 0;
  double least = kNoMinimum, most = -kNoMinimum;
  MagnitudeRange range;
  for (const auto& [key, tensor] : parts) {
    for_each_value(*tensor, stated.via, [&](int64_t /*at*/, double value) {
      const double step = value - mean;
      mean += step / ++count;
      spread += step * (value - mean);
      absolute += std::abs(value);
      squares += value * value;
      least = std::min(least, value);
      most = std::max(most, value);
      range.add(value);
    });
  }
  if (count == 0) return;
  const double deviation = count > 1 ? std::sqrt(spread / (count - 1)) : 0;
  values.insert({{"min", {least}},
                 {"max", {most}},
                 {"mean", {mean, mean, absolute / count}},
                 {"std", {deviation, deviation, std::sqrt(squares / count)}},
                 {"l1_norm", {absolute}},
                 {"l2_norm", {std::sqrt(squares)}},
                 {"cur_amax", {range.largest}},
                 {"dynamic_range", {range.log2()}}});
  if (stated.values.contains("max_blockwise_dynamic_range")) {
    values["max_blockwise_dynamic_range"] = {largest_blockwise_range(parts, stated)};
  }
}

void recompute_fp8(const Microbatches& parts, const Record& record, const StatedStatistics& stated,
                   bool columnwise, RecomputedValues& values) {
  // An element at the very limit overflows or not by the rounding of the comparison.
  constexpr double kEdge = 1e-6;
  double count = 0, lost = 0, surely_over = 0, maybe_over = 0, errors = 0, squares = 0;
  // E8M0's byte 0, which an all-zero tile gets. A minimum may skip it, as it does the padding.
  constexpr double kLeastE8M0 = 0x1p-127;
  MagnitudeRange inverse_range, used_range;
  for (const auto& [key, source] : parts) {
    const Tensor* cast = record.whole_tensor(key.in_role(key.role.cast(columnwise)));
    if (cast == nullptr || cast->shape != source->shape) return;
    TensorReader reader(*cast);
    Chunk<uint8_t> codes;
    Chunk<float> inverses;
    const int64_t elements = source->count();
    for_each_value(*source, stated.via, [&, cast](int64_t at, double value) {
      if (at % kChunk == 0)
        reader.codes(at, std::min(kChunk, elements - at), codes.data(), inverses.data());
      const Dtype format = cast->pieces[0].dtype;
      const double code = decode_fp8(codes[at % kChunk], format);
      const double inverse = inverses[at % kChunk];
      ++count;
      lost += static_cast<int>(value != 0) - static_cast<int>(code != 0);
      surely_over += static_cast<int>(std::abs(value) > largest_of(format) * inverse * (1 + kEdge));
      maybe_over += static_cast<int>(std::abs(value) > largest_of(format) * inverse * (1 - kEdge));
      const bool is_narrow = stated.computed_in != Dtype::kF32;
      const double error =
          value - (is_narrow ? round_via(code * inverse, stated.computed_in) : code * inverse);
      errors += error * error;
      squares += value * value;
      inverse_range.add(inverse);
      if (inverse > kLeastE8M0) used_range.add(inverse);
    });
  }
  if (count == 0) return;
  const std::string suffix = columnwise ? "_columnwise" : "";
  const double mse = errors / count;
  values.insert({{"underflows%" + suffix, {100 * lost / count}},
                 {"overflows%" + suffix, {100 * surely_over / count, 100 * maybe_over / count}},
                 {"scale_inv_min" + suffix,
                  {inverse_range.smallest, std::min(used_range.smallest, inverse_range.largest)}},
                 {"scale_inv_max" + suffix, {inverse_range.largest}},
                 {"mse" + suffix, {mse, mse, mse + kEdge * squares / count}}});
}

bool is_known_statistic(std::string_view name) {
  for (const std::string_view known :
       {"underflows%", "overflows%", "scale_inv_min", "scale_inv_max", "mse"}) {
    if (name == known || name == std::string(known) + "_columnwise") return true;
  }
  for (const std::string_view known :
       {"min", "max", "mean", "std", "l1_norm", "l2_norm", "cur_amax", "dynamic_range",
        "max_blockwise_dynamic_range"}) {
    if (name == known) return true;
  }
  return false;
}

RecomputedValues recompute(const StatedStatistics& stated, const Record& record) {
  RecomputedValues values;
  const Microbatches parts = microbatches_of(record, stated);
  recompute_plain(parts, stated, values);
  for (const bool columnwise : {false, true})
    recompute_fp8(parts, record, stated, columnwise, values);
  return values;
}

// Empty where the stated value holds.
std::string misfit_of_statistic(const std::string& name, double stated, const RecomputedValues* own,
                                double tolerance) {
  if (!std::isfinite(stated)) return fmt::format("the statistic {} is {}", name, stated);
  if (own == nullptr || !is_known_statistic(name)) return "";
  if (!own->contains(name)) {
    return fmt::format("the statistic {} cannot be checked: its tensor is not in the record", name);
  }
  const Recomputed& value = own->at(name);
  const double slack = tolerance * value.size;
  if (stated >= value.low - slack && stated <= value.high + slack) return "";
  return fmt::format("the statistic {} is {:.7g}, but the recorded tensor gives {:.7g}", name,
                     stated, value.low);
}

}  // namespace

bool check_statistics(const Record& record, const std::set<int>& captured, bool exact,
                      Findings& findings) {
  // Trainers compute statistics in fp32, or in `exact` from fp32 values.
  const double least_tolerance = exact ? 1e-5 : 1e-3;
  // Every rank may state the same line.
  std::set<std::tuple<TensorKey, Dtype, Tile, std::set<int>, std::map<std::string, double>>>
      checked;
  bool compared = false;
  for (const StatedStatistics& stated : record.statistics) {
    // A gradient that overflowed has no finite statistics.
    if (record.skipped.contains(stated.tensor.step) &&
        stated.tensor.role.traits().stage == Stage::kBackward)
      continue;
    const auto finite = [](const auto& entry) { return std::isfinite(entry.second); };
    const bool at_capture = captured.contains(stated.tensor.step) &&
                            std::all_of(stated.values.begin(), stated.values.end(), finite);
    if (at_capture &&
        !checked.emplace(stated.tensor, stated.via, stated.block, stated.ranks, stated.values)
             .second)
      continue;
    const RecomputedValues own = at_capture ? recompute(stated, record) : RecomputedValues();
    // In a narrow type, the terms, their sum and what is made of it are each rounded.
    const double tolerance = stated.computed_in == Dtype::kBf16  ? 3 * 0x1p-8
                             : stated.computed_in == Dtype::kF16 ? 3 * 0x1p-11
                                                                 : least_tolerance;
    Strings misfits;
    for (const auto& [name, value] : stated.values) {
      misfits.push_back(misfit_of_statistic(name, value, at_capture ? &own : nullptr, tolerance));
      compared = compared || own.contains(name);
    }
    std::erase(misfits, "");
    if (!misfits.empty()) findings.add(stated.tensor, stated.rank, join(misfits, "\n"));
  }
  return compared;
}

}  // namespace fp8check
