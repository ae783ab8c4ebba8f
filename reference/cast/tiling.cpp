#include "cast/tiling.h"

#include "base/error.h"

namespace reference {
namespace {

std::vector<int64_t> tiles_along(const Extent& extent, int64_t tile) {
  std::vector<int64_t> tiles = extent.indices();
  for (int64_t& index : tiles) index = tile == 0 ? 0 : index / tile;
  return tiles;
}

bool straddles(const Extent& extent, int64_t tile) {
  const auto cuts_a_tile = [&](Range range) {
    return range.begin % tile != 0 || range.size % tile != 0;
  };
  return extent.is_split() && (tile == 0 || std::ranges::any_of(extent.ranges, cuts_a_tile));
}

}  // namespace

Tensor checked_matrix(const Tensor& matrix, const TileMap& map) {
  if (matrix.sizes() != at::IntArrayRef{std::ssize(map.row_tiles), std::ssize(map.col_tiles)}) {
    fail("a tensor of shape ", matrix.sizes(), " was given to an FP8 cast made for [",
         map.row_tiles.size(), ", ", map.col_tiles.size(), "]");
  }
  return dense::contiguous(matrix);
}

const float* checked_grid(const Tensor& grid, const TileMap& map) {
  if (grid.numel() != map.grid_rows * map.grid_cols || !grid.is_contiguous()) {
    fail("scales of shape ", grid.sizes(), " do not fit a grid of [", map.grid_rows, ", ",
         map.grid_cols, "]");
  }
  return grid.const_data_ptr<float>();
}

Tiling::Tiling(Tile tile, const Placement& placement, const Numerics& numerics)
    : tile_(tile), placement_(placement) {
  map_.row_tiles = tiles_along(placement.rows, tile.rows);
  map_.col_tiles = tiles_along(placement.cols, tile.cols);
  if (tile.rows > 0) map_.grid_rows = divide_up(placement.rows.global, tile.rows);
  if (tile.cols > 0) map_.grid_cols = divide_up(placement.cols.global, tile.cols);
  for (int64_t col = 0; col < std::ssize(map_.col_tiles); ++col) {
    if (col == 0 || map_.col_tiles[col] != map_.col_tiles[col - 1]) {
      map_.col_runs.push_back({col, col, map_.col_tiles[col]});
    }
    ++map_.col_runs.back().end;
  }
  if (tile.rows > 0) row_tiles_ = numerics.upload(map_.row_tiles);
  if (tile.cols > 0) col_tiles_ = numerics.upload(map_.col_tiles);
}

bool Tiling::straddles_ranks() const {
  return straddles(placement_.rows, tile_.rows) || straddles(placement_.cols, tile_.cols);
}

Tensor Tiling::spread(const Tensor& grid) const {
  const Tensor by_row = row_tiles_.defined() ? grid.index_select(0, row_tiles_) : grid;
  return col_tiles_.defined() ? by_row.index_select(1, col_tiles_) : by_row;
}

Tensor Tiling::tile_max(const Tensor& values) const {
  if (values.numel() == 0) return values.new_zeros({map_.grid_rows, map_.grid_cols});
  if (is_per_tensor()) return values.amax({0, 1}, /*keepdim=*/true);
  const Tensor by_col = col_tiles_.defined()
                            ? values.new_zeros({values.size(0), map_.grid_cols})
                                  .scatter_reduce_(1, col_tiles_.expand_as(values), values, "amax")
                            : values.amax(1, /*keepdim=*/true);
  if (!row_tiles_.defined()) return by_col.amax(0, /*keepdim=*/true);
  return values.new_zeros({map_.grid_rows, map_.grid_cols})
      .scatter_reduce_(0, row_tiles_.unsqueeze(1).expand_as(by_col), by_col, "amax");
}

const Tiling& Tilings::over(const Extent& rows) const {
  std::vector<int64_t> key;
  key.reserve(1 + 2 * rows.ranges.size());
  key.push_back(rows.global);
  for (const Range& range : rows.ranges) key.insert(key.end(), {range.begin, range.size});
  if (const auto found = made_.find(key); found != made_.end()) return found->second;
  return made_.try_emplace(std::move(key), tile_, Placement{rows, cols_}, numerics_).first->second;
}

}  // namespace reference
