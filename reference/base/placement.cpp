#include "base/placement.h"

#include <algorithm>

namespace reference {

Range intersect(Range a, Range b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max<int64_t>(0, std::min(a.end(), b.end()) - begin)};
}

Extent Extent::split(int64_t size, int64_t index, int64_t parts, int64_t sections) {
  if (parts == 1) return whole(size);
  const int64_t share = divide_exactly(size / sections, parts, "a split dimension / tp");
  Extent extent{size, {}};
  for (int64_t section = 0; section < sections; ++section) {
    extent.ranges.push_back({(section * parts + index) * share, share});
  }
  return extent;
}

int64_t Extent::local() const {
  int64_t size = 0;
  for (const Range& range : ranges) size += range.size;
  return size;
}

Extent Extent::part(int64_t index, int64_t parts) const {
  const int64_t size = divide_exactly(local(), parts, "a rank's share / the ranks that split it");
  Extent extent{global, {}};
  Range stored;
  for (const Range& range : ranges) {
    stored = {stored.end(), range.size};
    const Range held = intersect(stored, {index * size, size});
    extent.append({range.begin + held.begin - stored.begin, held.size});
  }
  return extent;
}

Extent Extent::by(const Extent& cols) const {
  Extent extent{global * cols.global, {}};
  for (const int64_t row : indices()) {
    for (const Range& range : cols.ranges)
      extent.append({row * cols.global + range.begin, range.size});
  }
  return extent;
}

void Extent::append(Range range) {
  if (range.size == 0) return;
  if (ranges.empty() || ranges.back().end() != range.begin) {
    ranges.push_back(range);
  } else {
    ranges.back().size += range.size;
  }
}

std::vector<int64_t> Extent::indices() const {
  std::vector<int64_t> all;
  for (const Range& range : ranges) {
    for (int64_t index = range.begin; index < range.end(); ++index) all.push_back(index);
  }
  return all;
}

std::optional<int64_t> Piece::find(int64_t row, int64_t col) const {
  const int64_t in_box = (row - rows.begin) * cols.size + col - cols.begin;
  if (!rows.contains(row) || !cols.contains(col) || !run.contains(in_box)) return std::nullopt;
  return source + in_box - run.begin;
}

std::vector<int64_t> Placement::coordinates(int64_t row, int64_t col) const {
  if (is_vector) return {row};
  return {row, col};
}

std::vector<Piece> Placement::pieces(Range elements) const {
  std::vector<Piece> found;
  Range box;
  for (const Range& range : rows.ranges) {
    box = {box.end(), range.size * cols.local()};
    const Range held = intersect(box, elements);
    if (held.size == 0) continue;
    found.push_back({range,
                     cols.ranges.front(),
                     {held.begin - box.begin, held.size},
                     held.begin - elements.begin});
  }
  return found;
}

}  // namespace reference
