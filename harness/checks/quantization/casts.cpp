// One FP8 tensor against its source.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "harness/checks/quantization/quantization.h"

namespace fp8check {
namespace {

// The scales that the rule gives: for each tile of the tensor or, under `amax_over: piece`, of the
// piece's box.
struct ExpectedScales {
  TileGrid tiles;
  std::vector<float> amax;
  std::vector<float> scales;
};

// The regions over which the amax of `piece` is taken.
std::set<Region> amax_regions(const Tensor& cast, const Piece& piece, bool one_tile,
                              const Quantization& rule) {
  if (!rule.amax_per_piece) return {Region::whole(cast.shape)};
  std::set<Region> regions{piece.place};
  if (piece.group.empty()) return regions;
  for (const Piece& other : cast.pieces) {
    const bool same_box =
        other.place.offset == piece.place.offset && other.place.size == piece.place.size;
    if (other.group == piece.group && (one_tile || same_box)) regions.insert(other.place);
  }
  return regions;
}

ExpectedScales expected_scales(const Tensor& cast, const Piece& piece, const Tensor& source,
                               Tile tile, const Quantization& rule) {
  ExpectedScales expected{TileGrid(rule.amax_per_piece ? piece.place.size : cast.shape, tile)};
  expected.amax.resize(expected.tiles.count());
  TensorReader reader(source);
  Chunk<float> singles;
  for (const Region& region : amax_regions(cast, piece, tile == Tile{0, 0}, rule)) {
    if (expected.tiles.count() == 1 && region.count == source.count()) {
      expected.amax[0] = round_via(source.largest, piece.via);
      continue;
    }
    region.for_each_stretch(kChunk, [&](const Stretch& part) {
      reader.singles(part.global, part.length, piece.via, singles.data());
      expected.tiles.fold(singles.data(), region.first + part.local, part.length, expected.amax);
    });
  }
  expected.scales = expected.amax;
  for (float& scale : expected.scales) scale = rule.scale_for(scale, piece.dtype);
  return expected;
}

// For each tile of the piece's box: 1 if the piece holds some of it, else 0.
std::vector<float> held_tiles(const Piece& piece) {
  std::vector<float> held(piece.tiles.count());
  Chunk<float> ones;
  ones.fill(1);
  for_each_chunk(piece.place.count, [&](int64_t local, int64_t length) {
    piece.tiles.fold(ones.data(), piece.place.first + local, length, held);
  });
  return held;
}

// Each of these gives what is wrong, or nothing.

std::string misfit_of_inverse(const Piece& piece) {
  const std::vector<float> scales = piece.scales();
  const std::vector<float> inverses = piece.inverse_scales();
  std::vector<float> held;
  for (size_t tile = 0; tile < scales.size(); ++tile) {
    const float scale = scales[tile];
    const float inverse = inverses[tile];
    const bool usable = scale > 0 && inverse > 0 && std::isfinite(scale * inverse);
    if (usable && (piece.scale.data == nullptr || inverse == 1 / scale)) continue;
    // A flat fragment names the tiles of its whole box, but may not know those that it lacks.
    if (held.empty()) held = held_tiles(piece);
    if (held[tile] == 0) continue;
    const std::string where = scales.size() > 1 ? fmt::format(" in the piece's tile {}", tile) : "";
    if (!usable) return fmt::format("the scale is {} and its inverse {}{}", scale, inverse, where);
    return fmt::format(
        "scale_inv is not the reciprocal of the scale{}\nscale {} gives {}, but the GEMM used {}",
        where, scale, 1 / scale, inverse);
  }
  return "";
}

std::string misfit_of_scales(const Piece& piece, const ExpectedScales& expected,
                             const Quantization& rule) {
  const bool by_inverse = piece.scale.data == nullptr;
  const std::vector<float> stored = by_inverse ? piece.inverse_scales() : piece.scales();
  std::vector<float> inverted;
  if (by_inverse) {
    for (const float scale : expected.scales) inverted.push_back(1 / scale);
  }
  const std::vector<float>& wanted = by_inverse ? inverted : expected.scales;
  if (piece.tiles.count() == 1 && wanted == stored) return "";
  std::string misfit;
  Chunk<float> ours;
  Chunk<float> theirs;
  piece.place.for_each_stretch(kChunk, [&](const Stretch& part) {
    if (!misfit.empty()) return;
    const int64_t in_box = piece.place.first + part.local;
    const int64_t in_region = rule.amax_per_piece ? in_box : part.global;
    piece.tiles.expand(stored, in_box, part.length, theirs.data());
    expected.tiles.expand(wanted, in_region, part.length, ours.data());
    if (std::memcmp(ours.data(), theirs.data(), part.length * sizeof(float)) == 0) return;
    int64_t i = 0;
    while (i + 1 < part.length && ours[i] == theirs[i]) ++i;
    misfit = fmt::format(
        "the scale does not follow the recipe `{}`\nat {}: {} is {}, but the {}'s amax of {} gives "
        "{}",
        rule.scaling->name, position_text(piece.place.shape, part.global + i),
        by_inverse ? "scale_inv" : "scale", theirs[i],
        expected.tiles.count() > 1 ? "tile"
        : rule.amax_per_piece      ? "piece"
                                   : "whole tensor",
        expected.amax[expected.tiles.tile_of(in_region + i)], ours[i]);
  });
  return misfit;
}

// 1 / (1 / s) need not be s, so a neighbour with the same reciprocal may have been the multiplier.
bool neighbour_gives(uint8_t code, float value, float scale, Dtype format) {
  for (const float direction : {0.0F, INFINITY}) {
    const float neighbour = std::nextafter(scale, direction);
    if (1 / neighbour == 1 / scale && encode_fp8(value * neighbour, format) == code) return true;
  }
  return false;
}

std::string misfit_of_bytes(const Piece& piece, const Tensor& source, std::string_view source_name,
                            BytePicture& picture) {
  const std::vector<float> tile_scales = piece.scales();
  TensorReader reader(source);
  Chunk<float> singles;
  Chunk<float> scales;
  Chunk<uint8_t> expected;
  int64_t differing = 0;
  std::string first;
  piece.place.for_each_stretch(kChunk, [&](const Stretch& part) {
    reader.singles(part.global, part.length, piece.via, singles.data());
    piece.tiles.expand(tile_scales, piece.place.first + part.local, part.length, scales.data());
    cast_to_fp8(singles.data(), scales.data(), part.length, piece.dtype, expected.data());
    const uint8_t* stored = piece.at(part.local);
    if (std::memcmp(stored, expected.data(), part.length) == 0) return;
    for (int64_t i = 0; i < part.length; ++i) {
      if (stored[i] == expected[i] || ((stored[i] | expected[i]) & 0x7FU) == 0) continue;
      if (piece.scale.data == nullptr &&
          neighbour_gives(stored[i], singles[i], scales[i], piece.dtype))
        continue;
      picture.mark(part.global + i);
      if (differing++ > 0) continue;
      first = fmt::format("first at {}: stored {}, expected {}",
                          position_text(source.shape, part.global + i),
                          code_text(stored[i], piece.dtype), code_text(expected[i], piece.dtype));
    }
  });
  if (differing == 0) return "";
  return fmt::format("{} of {} FP8 bytes are not the cast of the {}\n{}", with_commas(differing),
                     with_commas(piece.place.count), source_name, first);
}

bool repeats(const Piece& piece, const Piece& other) {
  return piece.place == other.place && piece.dtype == other.dtype && piece.via == other.via &&
         piece.tiles == other.tiles &&
         std::memcmp(piece.data, other.data, piece.place.count) == 0 &&
         piece.scales() == other.scales() && piece.inverse_scales() == other.inverse_scales();
}

std::string copy_label(const TensorKey& key) {
  return key.role.is_columnwise() ? "\nin the columnwise copy" : "";
}

}  // namespace

bool check_inverses(const TensorKey& key, const Tensor& cast, Findings& findings) {
  for (const Piece& piece : cast.pieces) {
    const std::string misfit = misfit_of_inverse(piece);
    if (misfit.empty()) continue;
    findings.add(key, piece.rank, misfit + copy_label(key));
    return false;
  }
  return true;
}

void check_cast(const TensorKey& key, const Tensor& cast, const Tensor& source,
                const Quantization& rule, Findings& findings) {
  const std::string source_name =
      cast.description.per_microbatch ? key.role.source().name() : "master weight";
  std::optional<ExpectedScales> expected;
  std::map<Region, const Piece*> first_in_place;
  for (const Piece& piece : cast.pieces) {
    const auto [first, is_new] = first_in_place.try_emplace(piece.place, &piece);
    if (!is_new && repeats(piece, *first->second)) continue;

    // Stale bytes come with a stale scale; the bytes say more, so they are reported first.
    BytePicture picture(cast.shape);
    std::string misfit = misfit_of_bytes(piece, source, source_name, picture);
    if (!misfit.empty()) return findings.add(key, piece.rank, misfit + copy_label(key), &picture);
    if (!rule.is(Scaling::Kind::kFromAmax)) continue;
    if (!expected || rule.amax_per_piece) {
      expected = expected_scales(cast, piece, source, rule.tile_for(key.role), rule);
    }
    misfit = misfit_of_scales(piece, *expected, rule);
    if (!misfit.empty()) return findings.add(key, piece.rank, misfit + copy_label(key));
  }
}

}  // namespace fp8check
