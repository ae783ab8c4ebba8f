// Where a piece lies in its tensor, and which scale an element has. All indices are row-major.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "harness/record/fields.h"

namespace fp8check {

// Elements that are consecutive both in a piece and in its tensor.
struct Stretch {
  int64_t global = 0;
  int64_t local = 0;
  int64_t length = 0;
};

// A piece holds `count` elements of the box (`offset`, `size`), from the box's element `first` on.
struct Region {
  Extents shape;  // of the tensor
  Extents offset;
  Extents size;
  int64_t first = 0;
  int64_t count = 0;

  static Region whole(const Extents& shape);
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees the 0 of the implicit comparison
  auto operator<=>(const Region&) const = default;
  // False only where two regions of one tensor surely share no element.
  bool may_overlap(const Region& other) const;

  // The longest stretch that starts at the piece's element `local`.
  Stretch at_local(int64_t local) const;
  // The same for the tensor's element `global`, if the piece holds it.
  std::optional<Stretch> at_global(int64_t global) const;

  // Visits all of the piece in order, in stretches of at most `longest`.
  template <typename Visit>
  void for_each_stretch(int64_t longest, Visit visit) const {
    for (int64_t local = 0; local < count;) {
      Stretch stretch = at_local(local);
      stretch.length = std::min(stretch.length, longest);
      visit(stretch);
      local += stretch.length;
    }
  }

 private:
  int64_t length_from(int64_t local) const;
};

// "[192, 0]"
std::string position_text(const Extents& shape, int64_t global);

// Rows and columns; 0 is the whole extent.
using Tile = std::array<int64_t, 2>;
Tile tile_field(const Fields& fields, const char* name);

// Tiles over a box, whose leading dimensions count together as rows.
class TileGrid {
 public:
  TileGrid() = default;
  // The box starts `inset` elements inside its first tile.
  TileGrid(const Extents& box, Tile tile, Tile inset = {0, 0});

  bool operator==(const TileGrid&) const = default;
  int64_t count() const { return down_ * across_; }
  int64_t tile_of(int64_t element) const;

  // Gives each of the box's elements from `element` on the value of its tile.
  void expand(const std::vector<float>& per_tile, int64_t element, int64_t length,
              float* out) const;
  // Raises each tile's amax by those elements.
  void fold(const float* singles, int64_t element, int64_t length, std::vector<float>& amax) const;

 private:
  template <typename Visit>
  void for_each_part(int64_t element, int64_t length, Visit visit) const;

  int64_t columns_ = 1;
  Tile tile_{1, 1};
  Tile inset_{0, 0};
  int64_t down_ = 1;
  int64_t across_ = 1;
};

}  // namespace fp8check
