#include "harness/record/tensor_line.h"

#include <fmt/format.h>

#include <cmath>

namespace fp8check {
namespace {

// Of one tensor. Pieces in different places are compared pair by pair.
constexpr size_t kMostPieces = size_t{1} << 16U;

const StoredArray& array_named(const Fields& line, const char* field, const StoredArrays& arrays) {
  const std::string key = line.text(field);
  const auto found = arrays.find(key);
  if (found == arrays.end()) {
    line.refuse(fmt::format("{} holds no array `{}`", line.text("file"), key));
  }
  if (found->second.dtype == Dtype::kOther) {
    line.refuse(fmt::format("`{}` does not have a floating-point type", key));
  }
  return found->second;
}

Region placement_of(const Fields& line, const StoredArray& array) {
  Region place = Region::whole(line.extents("shape"));
  place.count = array.count;
  if (array.count == 0) return place;
  if (line.has("offset")) place.offset = line.extents("offset");
  if (line.has("flat_offset")) place.first = line.integer("flat_offset", 0, int64_t{1} << 48U);
  if (line.has("size")) {
    place.size = line.extents("size");
  } else if (!line.has("flat_offset")) {
    place.size = array.shape;
  }
  bool fits = place.offset.size() == place.shape.size() && place.size.size() == place.shape.size();
  for (size_t axis = 0; fits && axis < place.shape.size(); ++axis) {
    fits = place.offset[axis] + place.size[axis] <= place.shape[axis];
  }
  if (!fits) {
    line.refuse(fmt::format("a piece of size {} at {} does not fit in the shape {}",
                            extents_text(place.size), extents_text(place.offset),
                            extents_text(place.shape)));
  }
  if (place.first + place.count > product(place.size)) {
    line.refuse(fmt::format("{} elements from {} on do not fit in a box of size {}", place.count,
                            place.first, extents_text(place.size)));
  }
  return place;
}

StoredScales scales_named(const Fields& line, const char* field, const StoredArrays& arrays,
                          const TileGrid& tiles) {
  if (!line.has(field)) return {};
  const StoredArray& array = array_named(line, field, arrays);
  if (array.count != tiles.count()) {
    line.refuse(fmt::format("`{}` holds {}, but the piece has {}", field,
                            counted(array.count, "number"), counted(tiles.count(), "tile")),
                "state the tile in `block`, and leave out any padding");
  }
  return {array.dtype, array.data};
}

void read_quantization(const Fields& line, const StoredArrays& arrays, Piece& piece) {
  const Tile tile = line.has("block") ? tile_field(line, "block") : Tile{0, 0};
  const Tile inset = line.has("block_offset") ? tile_field(line, "block_offset") : Tile{0, 0};
  if ((tile[0] > 0 && inset[0] >= tile[0]) || (tile[1] > 0 && inset[1] >= tile[1])) {
    line.refuse("`block_offset` must be smaller than `block`");
  }
  if (!line.has("scale") && !line.has("scale_inv")) {
    line.refuse("an FP8 piece must name its `scale` or its `scale_inv`");
  }
  piece.via = via_field(line);
  piece.group = line.text("group", "");
  piece.tiles = TileGrid(piece.place.size, tile, inset);
  piece.scale = scales_named(line, "scale", arrays, piece.tiles);
  piece.scale_inv = scales_named(line, "scale_inv", arrays, piece.tiles);
}

Piece piece_of(const Fields& line, const std::string& role, int rank, const StoredArrays& arrays) {
  const StoredArray& array = array_named(line, "key", arrays);
  Piece piece{rank, placement_of(line, array), array.dtype, array.data};
  if (array.count == 0) return piece;
  const bool is_cast = !source_role(role).empty();
  if (is_cast != is_fp8(array.dtype) || array.dtype == Dtype::kE8M0) {
    line.refuse(fmt::format("the role `{}` cannot have the type of `{}`", role, line.text("key")),
                "store FP8 roles as F8_E4M3 or F8_E5M2, and the others as F64, F32, BF16 or F16");
  }
  if (is_cast) read_quantization(line, arrays, piece);
  return piece;
}

}  // namespace

Dtype via_field(const Fields& line) {
  return line.has("via") ? dtype_named(line.choice("via", {"BF16", "F16", "F32"})) : Dtype::kF32;
}

const StoredArrays& TensorLines::open(const Fields& line) {
  const std::string name = line.text("file");
  if (const auto known = files_.find(name); known != files_.end()) return known->second;
  // Links are resolved first, so that they cannot lead out either.
  std::error_code error;
  const Path root = std::filesystem::canonical(folder_, error);
  const Path path = std::filesystem::weakly_canonical(root / name, error);
  const Path inside = path.lexically_relative(root);
  if (error || inside.empty() || *inside.begin() == ".." || name.find('\0') != std::string::npos) {
    line.refuse(fmt::format("`{}` does not lie inside the record's folder", name),
                "write tensors into $FP8CHECK_OUT, and name them relative to it");
  }
  record_.files.push_back(std::make_shared<MappedFile>(path));
  StoredArrays arrays = parse_safetensors(record_.files.back()->bytes(), {path.string()});
  return files_[name] = std::move(arrays);
}

TensorKey TensorLines::add(const Fields& line, int rank) {
  TensorKey key{static_cast<int>(line.integer("step", 1)), line.text("name"), line.text("role")};
  if (line.has("microbatch")) key.microbatch = static_cast<int>(line.integer("microbatch", 0));
  Piece piece = piece_of(line, key.role, rank, open(line));
  if (line.has("order") && std::isfinite(line.number("order"))) {
    record_.order.emplace(key.name, line.number("order"));
  }

  Tensor& tensor = record_.tensors.try_emplace(key, Tensor{piece.place.shape}).first->second;
  if (tensor.shape != piece.place.shape) {
    line.refuse(fmt::format("{} has the shape {} here, and {} in an earlier line", key.name,
                            extents_text(piece.place.shape), extents_text(tensor.shape)),
                "`shape` is that of the global tensor, the same on every rank");
  }
  if (tensor.pieces.size() == kMostPieces) {
    line.refuse(
        fmt::format("{} has more pieces than the limit of {}", key.name, with_commas(kMostPieces)),
        "send fewer and larger pieces");
  }
  if (piece.place.count > 0) tensor.pieces.push_back(std::move(piece));
  return key;
}

}  // namespace fp8check
