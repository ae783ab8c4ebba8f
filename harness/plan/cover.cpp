#include "harness/plan/cover.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace fp8check {
namespace {

// A value at this index or later is in a long list, such as presets, and gets stages of its own.
constexpr int kLongList = 6;
constexpr int kTriesPerRow = 6;

uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111eb;
  return x ^ (x >> 31U);
}

// The combinations of one set of axes; they are numbered from `first`, last axis fastest.
struct AxisSet {
  std::vector<int> axes;
  std::vector<size_t> strides;
  size_t first = 0;

  size_t number(const Row& row) const {
    size_t result = first;
    for (size_t i = 0; i < axes.size(); ++i) result += strides[i] * row[axes[i]];
    return result;
  }
};

// A stage's rows fill their free axes with values up to the index `reach`.
struct Stage {
  int reach = 1;
  int owner = 0;  // the index of the long-list value that all its rows hold, or 0
  bool operator<(const Stage& other) const {
    return std::pair(reach, owner) < std::pair(other.reach, other.owner);
  }
};

Stage stage_of(const Row& combination) {
  int latest = 1;
  int second = 1;
  for (const int index : combination) {
    second = std::max(second, std::min(latest, index));
    latest = std::max(latest, index);
  }
  return latest >= kLongList && second < kLongList ? Stage{second, latest} : Stage{latest, 0};
}

class CoverBuilder {
 public:
  CoverBuilder(RowSpace& space, int strength)
      : space_(space), sizes_(space.sizes()), sets_on_(sizes_.size()) {
    std::vector<int> axes;
    add_sets(axes, strength);
  }

  Cover build() {
    std::map<Stage, std::vector<uint32_t>> stages;
    for (uint32_t number = 0; number < held_.size(); ++number) {
      stages[stage_of(combination(number))].push_back(number);
    }
    for (const auto& [stage, numbers] : stages) {
      for (const uint32_t number : numbers) {
        if (held_[number] == 0) cover_combination(combination(number), stage.reach);
      }
    }
    cover_.covered = std::count(held_.begin(), held_.end(), 1);
    return std::move(cover_);
  }

 private:
  void add_sets(std::vector<int>& axes, int strength) {
    if (static_cast<int>(axes.size()) < strength) {
      for (int axis = axes.empty() ? 0 : axes.back() + 1; axis < std::ssize(sizes_); ++axis) {
        axes.push_back(axis);
        add_sets(axes, strength);
        axes.pop_back();
      }
      return;
    }
    AxisSet set{axes, std::vector<size_t>(axes.size()), held_.size()};
    size_t count = 1;
    for (size_t i = axes.size(); i-- > 0; count *= sizes_[axes[i]]) set.strides[i] = count;
    held_.resize(held_.size() + count);
    for (const int axis : axes) sets_on_[axis].push_back(sets_.size());
    sets_.push_back(std::move(set));
  }

  Row combination(size_t number) const {
    const AxisSet& set = *std::prev(std::partition_point(
        sets_.begin(), sets_.end(), [&](const AxisSet& other) { return other.first <= number; }));
    Row row(sizes_.size(), kOpen);
    for (size_t i = 0; i < set.axes.size(); ++i) {
      row[set.axes[i]] =
          static_cast<int>((number - set.first) / set.strides[i] % sizes_[set.axes[i]]);
    }
    return row;
  }

  void cover_combination(const Row& seed, int reach) {
    Row witness = seed;
    if (!space_.complete(witness)) {
      ++cover_.impossible;
      return;
    }
    uint64_t salt = 0;
    for (size_t axis = 0; axis < seed.size(); ++axis) {
      if (seed[axis] != kOpen) salt = scramble(salt + (axis << 32U) + seed[axis] + 1);
    }
    Row best;
    int64_t best_gain = -1;
    for (int attempt = 0; attempt < kTriesPerRow; ++attempt) {
      Row row = seed;
      const int64_t gain = fill(row, witness, reach, scramble(salt + attempt));
      if (gain > best_gain) std::tie(best, best_gain) = std::pair(row, gain);
    }
    for (const AxisSet& set : sets_) held_[set.number(best)] = 1;
    cover_.rows.push_back(std::move(best));
  }

  // Greedily sets the open axes of `row`, of which `witness` is an allowed completion. Returns the
  // number of new combinations that this gains.
  int64_t fill(Row& row, Row witness, int reach, uint64_t salt) {
    const auto shuffled = [salt](uint64_t item) { return scramble(salt + item); };
    std::vector<int> axes(sizes_.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::sort(axes.begin(), axes.end(), [&](int a, int b) { return shuffled(a) < shuffled(b); });
    int64_t total = 0;
    for (const int axis : axes) {
      if (row[axis] != kOpen) continue;
      const std::vector<int64_t> gains = gains_at(row, axis, reach);
      std::vector<int> values(sizes_[axis]);
      std::iota(values.begin(), values.end(), 0);
      const auto merit = [&](int value) {  // values past `reach` are a last resort, in order
        return std::pair(value < std::ssize(gains) ? gains[value] : -value,
                         shuffled((static_cast<uint64_t>(axis + 1) << 32U) + value));
      };
      std::sort(values.begin(), values.end(), [&](int a, int b) { return merit(a) > merit(b); });
      for (const int value : values) {
        row[axis] = value;
        if (keeps_completion(row, axis, witness)) break;
      }
      total += std::max<int64_t>(merit(row[axis]).first, 0);
    }
    return total;
  }

  // For each value of `axis` up to `reach`, the new combinations that it makes with the set axes.
  std::vector<int64_t> gains_at(const Row& row, int axis, int reach) const {
    std::vector<int64_t> gains(std::min(sizes_[axis], reach + 1));
    for (const size_t index : sets_on_[axis]) {
      const AxisSet& set = sets_[index];
      size_t base = set.first;
      size_t stride = 0;
      size_t i = 0;
      for (; i < set.axes.size() && (set.axes[i] == axis || row[set.axes[i]] != kOpen); ++i) {
        if (set.axes[i] == axis) {
          stride = set.strides[i];
        } else {
          base += set.strides[i] * row[set.axes[i]];
        }
      }
      if (i < set.axes.size()) continue;
      for (size_t value = 0; value < gains.size(); ++value) {
        gains[value] += 1 - held_[base + value * stride];
      }
    }
    return gains;
  }

  // Whether `row`, just set at `axis`, can still be completed. If so, `witness` shows how.
  bool keeps_completion(const Row& row, int axis, Row& witness) {
    Row candidate = witness;
    candidate[axis] = row[axis];
    if (!space_.allows_at(candidate, axis)) {
      candidate = row;
      if (!space_.complete(candidate)) return false;
    }
    witness = std::move(candidate);
    return true;
  }

  RowSpace& space_;
  const std::vector<int>& sizes_;
  std::vector<AxisSet> sets_;
  std::vector<std::vector<size_t>> sets_on_;  // by axis
  std::vector<uint8_t> held_;                 // by combination
  Cover cover_;
};

}  // namespace

double count_combinations(const std::vector<int>& sizes, int strength) {
  std::vector<double> ways(strength + 1);  // to choose values for that many of the axes so far
  ways[0] = 1;
  for (const int size : sizes) {
    for (int chosen = strength; chosen > 0; --chosen) ways[chosen] += ways[chosen - 1] * size;
  }
  return ways[strength];
}

Cover covering_array(RowSpace& space, int strength) {
  return CoverBuilder(space, strength).build();
}

}  // namespace fp8check
