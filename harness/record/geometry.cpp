#include "harness/record/geometry.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/record/kernels.h"

namespace fp8check {

Region Region::whole(const Extents& shape) {
  return {shape, Extents(shape.size(), 0), shape, 0, product(shape)};
}

bool Region::may_overlap(const Region& other) const {
  const auto apart = [](int64_t a, int64_t a_length, int64_t b, int64_t b_length) {
    return a + a_length <= b || b + b_length <= a;
  };
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (apart(offset[axis], size[axis], other.offset[axis], other.size[axis])) return false;
  }
  return offset != other.offset || size != other.size ||
         !apart(first, count, other.first, other.count);
}

int64_t Region::length_from(int64_t local) const {
  int64_t contiguous = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    contiguous *= size[axis];
    if (size[axis] != shape[axis]) break;
  }
  return std::min(contiguous - (first + local) % contiguous, count - local);
}

Stretch Region::at_local(int64_t local) const {
  int64_t rest = first + local;
  int64_t global = 0;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    global += (rest % size[axis] + offset[axis]) * stride;
    rest /= size[axis];
    stride *= shape[axis];
  }
  return {global, local, length_from(local)};
}

std::optional<Stretch> Region::at_global(int64_t global) const {
  int64_t rest = global;
  int64_t local = -first;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t inside = rest % shape[axis] - offset[axis];
    if (inside < 0 || inside >= size[axis]) return std::nullopt;
    local += inside * stride;
    rest /= shape[axis];
    stride *= size[axis];
  }
  if (local < 0 || local >= count) return std::nullopt;
  return Stretch{global, local, length_from(local)};
}

std::string position_text(const Extents& shape, int64_t global) {
  Extents position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    position[axis] = global % shape[axis];
    global /= shape[axis];
  }
  return extents_text(position);
}

Tile tile_field(const Fields& fields, const char* name) {
  const Extents sizes = fields.extents(name);
  if (sizes.size() != 2) fields.refuse(fmt::format("`{}` must be [rows, cols]", name));
  return {sizes[0], sizes[1]};
}

TileGrid::TileGrid(const Extents& box, Tile tile, Tile inset)
    : columns_(box.empty() ? 1 : std::max<int64_t>(box.back(), 1)), tile_(tile), inset_(inset) {
  const Tile extent{std::max<int64_t>(product(box) / columns_, 1), columns_};
  for (size_t axis = 0; axis < 2; ++axis) {
    if (tile_[axis] == 0 || inset_[axis] + extent[axis] <= tile_[axis]) {
      tile_[axis] = extent[axis];
      inset_[axis] = 0;
    }
  }
  down_ = (inset_[0] + extent[0] + tile_[0] - 1) / tile_[0];
  across_ = (inset_[1] + extent[1] + tile_[1] - 1) / tile_[1];
}

int64_t TileGrid::tile_of(int64_t element) const {
  return (element / columns_ + inset_[0]) / tile_[0] * across_ +
         (element % columns_ + inset_[1]) / tile_[1];
}

// visit(tile, done, length): a part lies in one tile or, for tiles one column wide, in one row.
template <typename Visit>
void TileGrid::for_each_part(int64_t element, int64_t length, Visit visit) const {
  if (count() == 1) return visit(0, 0, length);
  for (int64_t done = 0; done < length;) {
    const int64_t column = (element + done) % columns_;
    const int64_t row_end = std::min(length, done + columns_ - column);
    int64_t tile = tile_of(element + done);
    int64_t room = tile_[1] == 1 ? columns_ : tile_[1] - (column + inset_[1]) % tile_[1];
    for (; done < row_end; ++tile, room = tile_[1]) {
      const int64_t part = std::min(room, row_end - done);
      visit(tile, done, part);
      done += part;
    }
  }
}

void TileGrid::expand(const std::vector<float>& per_tile, int64_t element, int64_t length,
                      float* out) const {
  const bool by_column = tile_[1] == 1 && count() > 1;
  for_each_part(element, length, [&](int64_t tile, int64_t done, int64_t part) {
    if (by_column) {
      std::copy_n(per_tile.data() + tile, part, out + done);
    } else {
      fill(per_tile[tile], part, out + done);
    }
  });
}

void TileGrid::fold(const float* singles, int64_t element, int64_t length,
                    std::vector<float>& amax) const {
  const bool by_column = tile_[1] == 1 && count() > 1;
  for_each_part(element, length, [&](int64_t tile, int64_t done, int64_t part) {
    if (by_column) {
      fold_magnitudes(singles + done, part, amax.data() + tile);
    } else {
      const float largest = largest_magnitude(singles + done, part);
      fold_magnitudes(&largest, 1, amax.data() + tile);
    }
  });
}

}  // namespace fp8check
