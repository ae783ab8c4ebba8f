#include "harness/record/tensor_line.h"

#include <fmt/format.h>

#include <cstring>

namespace fp8check {
namespace {

// Of one tensor. Pieces in different places are compared pair by pair.
constexpr size_t kMostPieces = size_t{1} << 16U;
constexpr int64_t kMostGroupRows = int64_t{1} << 24U;
constexpr size_t kManyFiles = 2048;
constexpr size_t kSmallFile = size_t{64} << 10U;
constexpr size_t kLargeFile = size_t{16} << 20U;

const StoredArray& array_named(const Fields& line, const char* field, const StoredArrays& arrays) {
  const std::string key = line.text(field);
  const auto found = arrays.find(key);
  if (found == arrays.end()) {
    line.refuse(fmt::format("{} holds no array `{}`", line.text("file"), key));
  }
  if (found->second.dtype == Dtype::kOther) {
    line.refuse(fmt::format("`{}` has a type that a record cannot hold", key),
                "store it as F64, F32, BF16, F16, F8_E4M3, F8_E5M2, I64, I32 or U8");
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
  if (array.dtype == Dtype::kI64 || array.dtype == Dtype::kI32) {
    line.refuse(fmt::format("`{}` cannot be {}", field, name_of(array.dtype)),
                "store scales as F32, or for E8M0 as U8 or F8_E8M0");
  }
  if (array.count != tiles.count()) {
    line.refuse(fmt::format("`{}` holds {}, but the piece has {}", field,
                            counted(array.count, "number"), counted(tiles.count(), "tile")),
                "state the tile in `block`, and leave out any padding");
  }
  return {array.dtype == Dtype::kU8 ? Dtype::kE8M0 : array.dtype, array.data};
}

const uint8_t* rows_named(const Fields& line, const StoredArrays& arrays, const Region& place) {
  const StoredArray& array = array_named(line, "rows", arrays);
  const int64_t rows = product(place.size) / (place.size.size() < 2 ? 1 : place.size.back());
  if (array.dtype != Dtype::kI64 || array.shape != Extents{rows, 2}) {
    line.refuse(fmt::format("`rows` is {} {}, but the piece needs I64 [{}, 2]",
                            name_of(array.dtype), extents_text(array.shape), rows),
                "give the sample and the token of each row of this piece");
  }
  if (place.count != product(place.size)) line.refuse("a flat fragment cannot have `rows`");
  return array.data;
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
  piece.is_master = line.has("is_master") && line.is_on("is_master");
  piece.has_cut_tiles = line.has("cut_tiles") && line.is_on("cut_tiles");
  if (line.has("group_row")) {
    if (piece.group.empty() || piece.place.size.empty() ||
        piece.place.count != product(piece.place.size)) {
      line.refuse("`group_row` needs a `group`, and a piece that fills its box");
    }
    piece.group_row = line.integer("group_row", 0, kMostGroupRows);
  }
  if (line.has("tensor_scale")) {
    const StoredArray& array = array_named(line, "tensor_scale", arrays);
    if (array.dtype != Dtype::kF32 || array.count != 1 || line.has("scale")) {
      line.refuse("`tensor_scale` must be one F32 number, beside `scale_inv` and no `scale`");
    }
    std::memcpy(&piece.tensor_scale.emplace(), array.data, sizeof(float));
  }
}

// Safetensors has no type for unpacked 4-bit codes, so the line names theirs.
Dtype dtype_of(const Fields& line, const StoredArray& array) {
  if (!line.has("format")) return array.dtype;
  const Dtype format = *code_format_named(line.choice("format", code_format_names()));
  if (array.dtype != Dtype::kU8 && array.dtype != format) {
    line.refuse(fmt::format("`format` is {}, but `{}` is {}", name_of(format), line.text("key"),
                            name_of(array.dtype)),
                "store one code in each byte, as U8");
  }
  return format;
}

Piece piece_of(const Fields& line, const Role& role, int rank, const StoredArrays& arrays) {
  const StoredArray& array = array_named(line, "key", arrays);
  Piece piece{rank, placement_of(line, array), dtype_of(line, array), array.data};
  if (array.count == 0) return piece;
  const bool is_cast = role.is_cast();
  const TensorKind kind = role.traits().kind;
  const bool may_be_integer =
      kind == TensorKind::kBuffer || kind == TensorKind::kInput || kind == TensorKind::kOther;
  if (is_cast != is_fp8(piece.dtype) || array.dtype == Dtype::kE8M0 ||
      (is_integer(piece.dtype) && !may_be_integer)) {
    line.refuse(fmt::format("the role `{}` cannot have the type of `{}`", role, line.text("key")),
                "store FP8 roles as F8_E4M3 or F8_E5M2, and the others as F64, F32, BF16 or F16");
  }
  if (is_cast) read_quantization(line, arrays, piece);
  if (line.has("rows")) piece.rows = rows_named(line, arrays, piece.place);
  return piece;
}

void add_summary(const Fields& line, int rank, std::optional<WholeTensor>& to) {
  const Fields whole = line.nested(line.at("whole"), "`whole`");
  const Extents shape = whole.extents("shape");
  WholeTensor& known = to ? *to : to.emplace(WholeTensor{shape});
  if (known.shape != shape || product(shape) == 0) {
    whole.refuse("the `shape` of `whole` must not be empty, and must be the same in every line");
  }
  if (known.pieces.size() == kMostPieces / 8) {
    whole.refuse(fmt::format("there are more than {} of `whole`", with_commas(kMostPieces / 8)),
                 "send fewer and larger pieces");
  }
  const auto number = [&](const char* name) { return whole.has(name) ? whole.number(name) : 0; };
  known.pieces.push_back({rank, whole.text("piece"), whole.integer("count", 0, product(shape)),
                          whole.text("digest"), number("largest"), number("squares")});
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
  // A process has about 65,000 mappings, and holds several records at once.
  const size_t copy_below = record_.files.size() < kManyFiles ? kSmallFile : kLargeFile;
  record_.files.push_back(std::make_shared<MappedFile>(path, copy_below));
  StoredArrays arrays = parse_safetensors(record_.files.back()->bytes(), {path.string()});
  return files_[name] = std::move(arrays);
}

const StoredArray& TensorLines::array_of(const Fields& line, const char* field) {
  return array_named(line, field, open(line));
}

void TensorLines::order_by_lines() {
  if (!record_.order.empty()) return;
  for (const std::string& module : modules_) record_.order.emplace(module, record_.order.size());
}

TensorKey TensorLines::add(const Fields& line, int rank) {
  const Role role = Role::named(line.text("role"));
  const int64_t step = line.integer("step", role == Role::kInitial ? 0 : 1);
  TensorKey key{static_cast<int>(step), line.text("name"), role};
  if (line.has("microbatch")) key.microbatch = static_cast<int>(line.integer("microbatch", 0));
  Piece piece = piece_of(line, key.role, rank, open(line));
  const Description description = stated_description(line, key.name, role);
  if (record_.modules.emplace(key.name, description.module).second) {
    modules_.push_back(description.module);
  }
  if (description.order) {
    record_.order.emplace(key.name, *description.order);
    record_.order.emplace(description.module, *description.order);
  }

  Tensor& tensor =
      record_.tensors.try_emplace(key, Tensor{piece.place.shape, description}).first->second;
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
  if (line.has("whole")) add_summary(line, rank, tensor.excerpt_of);
  if (piece.place.count > 0) tensor.pieces.push_back(std::move(piece));
  return key;
}

}  // namespace fp8check
