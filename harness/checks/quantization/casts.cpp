// One FP8 tensor against its source.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "harness/checks/quantization/nvfp4.h"
#include "harness/checks/quantization/quantization.h"

namespace fp8check {
namespace {

// The scales that the rule gives: for each tile of the tensor, of the piece's box, or of the matrix
// that the piece's group was cast as.
struct ExpectedScales {
  TileGrid tiles;
  std::optional<int64_t> box_start;  // among the tiles' elements; absent if they are the tensor's
  std::vector<float> amax;
  std::vector<float> scales;
  std::vector<float> inverses;
  float tensor_amax = 0;  // these two with two levels of scales
  std::optional<float> tensor_scale;
  // By tile, the other neighbour where its scale lies midway between two codes. The order of fp32
  // products then decides, and TransformerEngine changed that in 2.14. See also admit_second_cast.
  std::map<int64_t, float> tied_inverses;

  // Raises the amaxes by `region`, whose box starts at the tiles' element `start`.
  void fold(const Tensor& source, const Region& region, int64_t start, Dtype via) {
    amax.resize(tiles.count());
    if (tiles.count() == 1 && region.count == source.count()) {
      amax[0] = static_cast<float>(max_or_nan(amax[0], round_via(source.largest, via)));
      return;
    }
    TensorReader reader(source);
    Chunk<float> singles;
    region.for_each_stretch(kChunk, [&](const Stretch& part) {
      reader.singles(part.global, part.length, via, singles.data());
      tiles.fold(singles.data(), start + region.first + part.local, part.length, amax);
    });
  }

  void apply(const Quantization& rule, Dtype format) {
    if (rule.scaling->tile_inverse == nullptr) {
      for (const float value : amax) {
        scales.push_back(rule.scale_for(value, format));
        inverses.push_back(1 / scales.back());
      }
      return;
    }
    tensor_amax = largest_magnitude(amax.data(), std::ssize(amax));
    tensor_scale = rule.scale_for(tensor_amax, format);
    for (const float value : amax) {
      const auto inverse_at = [&](float factor) {
        return rule.scaling->tile_inverse(value * factor, *tensor_scale, largest_of(format));
      };
      const float inverse = inverse_at(1);
      for (const float near : {inverse_at(1 - 0x1p-22F), inverse_at(1 + 0x1p-22F)}) {
        if (near != inverse) tied_inverses[std::ssize(inverses)] = near;
      }
      inverses.push_back(inverse);
    }
  }

  // A load casts an FP8 parameter's decoded values again. Their amax may be an ulp from the
  // master's.
  void admit_second_cast(const Quantization& rule, Dtype format) {
    if (inverses.size() != 1 || tensor_scale) return;
    tied_inverses[0] = 1 / rule.scale_for(largest_of(format) * inverses[0], format);
  }
};

ExpectedScales amax_of_tensor(const Piece& piece, const Tensor& source, Tile tile) {
  ExpectedScales expected{TileGrid(source.shape, tile)};
  expected.fold(source, Region::whole(source.shape), 0, piece.via);
  return expected;
}

ExpectedScales amax_of_piece(const Tensor& cast, const Piece& piece, const Tensor& source,
                             Tile tile) {
  std::set<Region> regions{piece.place};
  for (const Piece& other : cast.pieces) {
    const bool same_box =
        other.place.offset == piece.place.offset && other.place.size == piece.place.size;
    if (!piece.group.empty() && other.group == piece.group && (tile == Tile{0, 0} || same_box))
      regions.insert(other.place);
  }
  ExpectedScales expected{TileGrid(piece.place.size, tile), 0};
  for (const Region& region : regions) expected.fold(source, region, 0, piece.via);
  return expected;
}

// Under `amax_over: tensor`, a single scale is that of all the members' whole tensors.
ExpectedScales amax_of_group(const Piece& piece, std::span<const CastGroups::Member> group,
                             Tile tile, const Quantization& rule) {
  const int64_t columns = piece.place.size.back();
  int64_t rows = 0;
  for (const auto& [other, source] : group) {
    rows = std::max(rows, *other->group_row + (other->place.count + columns - 1) / columns);
  }
  ExpectedScales expected{TileGrid({rows, columns}, tile), *piece.group_row * columns};
  const bool whole = tile == Tile{0, 0} && !rule.amax_per_piece();
  for (const auto& [other, source] : group) {
    expected.fold(*source, whole ? Region::whole(source->shape) : other->place,
                  *other->group_row * columns, piece.via);
  }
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
    // A tile's own level rounds to 0 where the tile is far smaller than the tensor.
    const bool usable = scale > 0 && (inverse > 0 || (inverse == 0 && piece.tensor_scale)) &&
                        std::isfinite(scale * inverse);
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

std::string misfit_of_levels(const Piece& piece, const ExpectedScales& expected) {
  if (piece.tensor_scale == expected.tensor_scale) return "";
  if (!expected.tensor_scale) return "there is a `tensor_scale`, but it has one level of scales";
  if (!piece.tensor_scale) return "there is no `tensor_scale`, but it has two levels of scales";
  return fmt::format("tensor_scale is {}, but the amax of {} gives {}", *piece.tensor_scale,
                     expected.tensor_amax, *expected.tensor_scale);
}

std::string misfit_of_scales(const Piece& piece, const ExpectedScales& expected) {
  if (std::string misfit = misfit_of_levels(piece, expected); !misfit.empty()) return misfit;
  const bool by_inverse = piece.scale.data == nullptr;
  const std::vector<float> stored = by_inverse ? piece.inverse_scales() : piece.scales();
  const std::vector<float>& wanted = by_inverse ? expected.inverses : expected.scales;
  if (piece.tiles.count() == 1 && wanted == stored) return "";
  std::string misfit;
  Chunk<float> ours;
  Chunk<float> theirs;
  piece.place.for_each_stretch(kChunk, [&](const Stretch& part) {
    if (!misfit.empty()) return;
    const int64_t in_box = piece.place.first + part.local;
    const int64_t in_region = expected.box_start ? *expected.box_start + in_box : part.global;
    piece.tiles.expand(stored, in_box, part.length, theirs.data());
    expected.tiles.expand(wanted, in_region, part.length, ours.data());
    if (std::memcmp(ours.data(), theirs.data(), part.length * sizeof(float)) == 0) return;
    const auto fits = [&](int64_t at) {
      const auto tied = expected.tied_inverses.find(expected.tiles.tile_of(in_region + at));
      return ours[at] == theirs[at] ||
             (tied != expected.tied_inverses.end() && tied->second == theirs[at]);
    };
    int64_t i = 0;
    while (i < part.length && fits(i)) ++i;
    if (i == part.length) return;
    misfit = fmt::format("at {}: {} is {}, but the {}'s amax of {} gives {}",
                         position_text(piece.place.shape, part.global + i),
                         by_inverse ? "scale_inv" : "scale", theirs[i],
                         expected.tiles.count() > 1 ? "tile"
                         : expected.box_start       ? "piece"
                                                    : "whole tensor",
                         expected.amax[expected.tiles.tile_of(in_region + i)], ours[i]);
  });
  return misfit;
}

// An excerpt lacks the amax, but a single scale's is that of one of the source's pieces. Members of
// a group may have it from each other.
std::string misfit_of_cut_scale(const Piece& piece, const Tensor& source, const Quantization& rule,
                                Tile tile) {
  if (!source.excerpt_of || tile != Tile{0, 0} || !piece.group.empty()) return "";
  const float stored = piece.inverse_scales()[0];
  const auto inverse_for = [&](double amax) {
    return 1 / rule.scale_for(round_via(amax, piece.via), piece.dtype);
  };
  const auto gives_it = [&](const PieceSummary& own) { return inverse_for(own.largest) == stored; };
  const double amax = source.whole_largest();
  if (inverse_for(amax) == stored ||
      (rule.amax_per_piece() && std::ranges::any_of(source.excerpt_of->pieces, gives_it)))
    return "";
  return fmt::format("scale_inv is {}, but the whole tensor's amax of {} gives {}", stored, amax,
                     inverse_for(amax));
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
                            bool is_stochastic, BytePicture& picture) {
  const std::vector<float> tile_scales = piece.scales();
  StochasticRounding rounding(piece.dtype);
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
    if (!is_stochastic && std::memcmp(stored, expected.data(), part.length) == 0) return;
    for (int64_t i = 0; i < part.length; ++i) {
      // A tile whose own level rounds to 0 holds zeros, whatever its codes.
      if (piece.tensor_scale && scales[i] == std::numeric_limits<float>::max() &&
          (stored[i] & 0x7FU) <= encode_fp8(INFINITY, piece.dtype))
        continue;
      if (is_stochastic && rounding.admits(stored[i], singles[i] * scales[i])) continue;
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
  if (differing == 0) return rounding.bias();
  return fmt::format("{} of {} FP8 bytes are not the cast of the {}\n{}", with_commas(differing),
                     with_commas(piece.place.count), source_name, first);
}

bool repeats(const Piece& piece, const Piece& other) {
  return piece.place == other.place && piece.dtype == other.dtype && piece.via == other.via &&
         piece.tiles == other.tiles && piece.tensor_scale == other.tensor_scale &&
         std::memcmp(piece.data, other.data, piece.place.count) == 0 &&
         piece.scales() == other.scales() && piece.inverse_scales() == other.inverse_scales();
}

std::string copy_label(const TensorKey& key) {
  return key.role.is_columnwise() ? "\nin the columnwise copy" : "";
}

}  // namespace

CastGroups::CastGroups(const Record& record) {
  for (const auto& [key, cast] : record.tensors) {
    if (!cast.holds_fp8()) continue;
    const Tensor* source = record.whole_tensor(key.in_role(key.role.source()));
    if (source == nullptr || source->shape != cast.shape) continue;
    for (const size_t index : cast.distinct) {
      const Piece& piece = cast.pieces[index];
      if (!piece.group_row) continue;
      groups_[{key.step, piece.group, key.role, key.microbatch}].push_back({&piece, source});
    }
  }
}

std::span<const CastGroups::Member> CastGroups::of(const TensorKey& key, const Piece& piece) const {
  const auto found = groups_.find({key.step, piece.group, key.role, key.microbatch});
  if (found == groups_.end()) return {};
  const auto is_it = [&](const Member& member) { return member.piece == &piece; };
  if (std::none_of(found->second.begin(), found->second.end(), is_it)) return {};
  return found->second;
}

bool check_inverses(const TensorKey& key, const Tensor& cast, Findings& findings) {
  for (const Piece& piece : cast.pieces) {
    const std::string misfit = misfit_of_inverse(piece);
    if (misfit.empty()) continue;
    findings.add(key, piece.rank, misfit + copy_label(key));
    return false;
  }
  return true;
}

void check_cast(const TensorKey& key, const Tensor& cast, const Tensor& recorded,
                const CastGroups& groups, const Quantization& rule, bool follows_load,
                Findings& findings) {
  std::string source_name =
      cast.description.per_microbatch ? key.role.source().name() : "master weight";
  std::optional<HadamardTransformed> transformed;
  if (rule.hadamard && key.role.is_columnwise() && recorded.count() > 0) {
    if (!HadamardTransformed::applies_to(recorded)) {
      return findings.add(
          key, cast.pieces[0].rank,
          "the recipe asks for the Hadamard transform, but the rows are not a multiple of 16");
    }
    transformed.emplace(recorded);
    source_name = "Hadamard transform of the " + source_name;
  }
  const Tensor& source = transformed ? transformed->tensor() : recorded;
  std::optional<ExpectedScales> expected;
  std::map<Region, const Piece*> first_in_place;
  for (const Piece& piece : cast.pieces) {
    const auto [first, is_new] = first_in_place.try_emplace(piece.place, &piece);
    if (!is_new && repeats(piece, *first->second)) continue;

    // With no master, the rowwise copy stands for the weight, and other tiles round it otherwise.
    if (piece.is_master && key.role.is_columnwise() && piece.tiles.count() > 1) continue;

    // Stale bytes come with a stale scale; the bytes say more, so they are reported first.
    BytePicture picture(cast.shape);
    std::string misfit = misfit_of_bytes(piece, source, source_name, rule.stochastic, picture);
    if (!misfit.empty()) return findings.add(key, piece.rank, misfit + copy_label(key), &picture);
    if (!rule.is(Scaling::Kind::kFromAmax) || piece.is_master) continue;
    const Tile tile = rule.tile_for(key.role);
    if (!piece.has_cut_tiles && (!expected || expected->box_start || piece.group_row)) {
      const std::span<const CastGroups::Member> group = groups.of(key, piece);
      const auto is_foreign = [&](const auto& member) { return member.source != &recorded; };
      if (rule.amax_per_piece() ? !group.empty()
                                : std::any_of(group.begin(), group.end(), is_foreign)) {
        expected = amax_of_group(piece, group, tile, rule);
      } else {
        expected = rule.amax_per_piece() ? amax_of_piece(cast, piece, source, tile)
                                         : amax_of_tensor(piece, source, tile);
      }
      expected->apply(rule, piece.dtype);
      if (follows_load) expected->admit_second_cast(rule, piece.dtype);
    }
    misfit = expected && !piece.has_cut_tiles ? misfit_of_scales(piece, *expected)
                                              : misfit_of_cut_scale(piece, recorded, rule, tile);
    if (misfit.empty()) continue;
    return findings.add(key, piece.rank,
                        fmt::format("the scale does not follow the recipe `{}`\n{}{}",
                                    rule.scaling->name, misfit, copy_label(key)));
  }
}

}  // namespace fp8check
