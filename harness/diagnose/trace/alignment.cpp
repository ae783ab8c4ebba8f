#include "harness/diagnose/trace/alignment.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "harness/checks/compare/difference.h"

namespace fp8check {
namespace {

// Pairs of rows that the search of one piece may try, where rows have no ids.
constexpr int64_t kMostRowPairs = int64_t{1} << 20U;
constexpr int64_t kRowsThatChooseAShard = 4;
// Fused weights, such as those of gate and up or of Q, K and V, are sharded section by section.
constexpr int64_t kMostSections = 3;
// A piece that is nearly zero, such as a masked sample's gradient, is measured against the others.
constexpr double kSmallestPieceShare = 0.1;

struct RowBlock {
  const TracedPiece* piece = nullptr;
  int64_t width = 0;
  std::vector<double> values;
  std::vector<RowId> ids;  // empty, or one for each row

  int64_t rows() const { return std::ssize(values) / width; }
  const double* row(int64_t index) const { return &values[index * width]; }
};

// The rows of each `every`-th token. Absent if those of the piece need not be the other run's.
std::optional<RowBlock> block_of(const TracedPiece& piece, int64_t every) {
  const int64_t tokens = piece.values.shape[0];
  if (every % piece.every != 0 || (piece.ids == nullptr && tokens * piece.every % every != 0))
    return std::nullopt;
  const std::vector<double> values = values_of(piece.values);
  RowBlock block{&piece, piece.width()};
  const int64_t rows = piece.values.count / block.width;
  for (int64_t row = 0; row < rows; ++row) {
    RowId id{0, row * tokens / rows * piece.every};
    if (piece.ids != nullptr) std::memcpy(id.data(), piece.ids + row * sizeof id, sizeof id);
    if (id[0] < 0 || id[1] % every != 0) continue;
    if (piece.ids != nullptr) block.ids.push_back(id);
    const auto first = values.begin() + row * block.width;
    block.values.insert(block.values.end(), first, first + block.width);
  }
  return block;
}

// Empty if some piece cannot be taken, or has nothing to be added to.
std::vector<RowBlock> blocks_of(const TracedPort& port, int64_t every, int addends) {
  const std::set<int> ranks = port.ranks();
  std::vector<RowBlock> blocks;
  std::map<int, int64_t> turns;                          // by rank
  std::map<std::pair<int64_t, int64_t>, size_t> places;  // by the group of ranks and the turn
  for (const TracedPiece& piece : port.pieces) {
    std::optional<RowBlock> block = block_of(piece, every);
    if (!block) return {};
    const int64_t group = std::distance(ranks.begin(), ranks.find(piece.rank)) / addends;
    const auto [place, is_new] = places.try_emplace({group, turns[piece.rank]++}, blocks.size());
    if (is_new) {
      blocks.push_back(std::move(*block));
      continue;
    }
    RowBlock& sum = blocks[place->second];
    if (sum.width != block->width || sum.rows() != block->rows() || sum.ids != block->ids)
      return {};
    std::ranges::transform(sum.values, block->values, sum.values.begin(), std::plus());
  }
  return blocks;
}

double difference_of(double ours, double theirs) {
  if (same_number(ours, theirs)) return 0;
  return std::isfinite(ours - theirs) ? std::abs(ours - theirs) : INFINITY;
}

class GapTally {
 public:
  // Returns whether this is the largest difference so far.
  bool add(double ours, double theirs) {
    ++count_;
    const double difference = difference_of(ours, theirs);
    errors_ += difference * difference;
    if (std::isfinite(ours - theirs)) {
      squares_ += theirs * theirs;
      products_ += (ours - theirs) * theirs;
      size_ = std::max(size_, std::abs(theirs));
    }
    return std::exchange(largest_, std::max(largest_, difference)) < difference;
  }

  // `typical` is the root mean square of the whole tensor, and `size` its largest value.
  Gap gap(double typical = 0, double size = 0) const {
    const double floor = std::pow(kSmallestPieceShare * typical, 2) * static_cast<double>(count_);
    const double squares = std::max(squares_, floor);
    if (largest_ == 0) return {.count = count_};
    return {.distance = std::sqrt(errors_ / squares),
            .gain = squares > 0 ? products_ / squares : 0,
            .largest = largest_ / std::max(size_, size),
            .count = count_};
  }

  double typical() const {
    return count_ > 0 ? std::sqrt(squares_ / static_cast<double>(count_)) : 0;
  }
  double size() const { return size_; }

 private:
  int64_t count_ = 0;
  double errors_ = 0;
  double squares_ = 0;
  double products_ = 0;
  double largest_ = 0;
  double size_ = 0;
};

// For each of a piece's features, its place in a whole row.
using ShardColumns = std::vector<int64_t>;

std::vector<ShardColumns> possible_shards(int64_t width, int64_t whole) {
  std::vector<ShardColumns> shards;
  for (int64_t sections = 1; sections <= (width == whole ? 1 : kMostSections); ++sections) {
    const int64_t length = width / sections;
    for (int64_t part = 0; width % sections == 0 && part < whole / width; ++part) {
      ShardColumns& columns = shards.emplace_back(width);
      for (int64_t i = 0; i < width; ++i)
        columns[i] = i / length * (whole / sections) + part * length + i % length;
    }
  }
  return shards;
}

// All rows of one port of the other run.
class RowFinder {
 public:
  explicit RowFinder(std::vector<RowBlock> blocks) : blocks_(std::move(blocks)) {
    for (const RowBlock& block : blocks_) {
      has_ids_ = has_ids_ && std::ssize(block.ids) == block.rows();
      for (int64_t row = 0; row < block.rows(); ++row) {
        if (!block.ids.empty()) by_id_[block.ids[row]].push_back(block.row(row));
        rows_.push_back(block.row(row));
      }
      for (const double value : block.values) all_.add(value, value);
    }
  }

  // Absent where none of its rows has a counterpart.
  std::optional<Gap> gap_of(const RowBlock& block) {
    const int64_t rows = block.rows();
    if (rows == 0 || rows_.empty() || blocks_[0].width % block.width != 0) return std::nullopt;
    const ShardColumns columns = best_shard(block);
    const int64_t stride = goes_by_ids(block) ? 1 : 1 + rows * std::ssize(rows_) / kMostRowPairs;
    GapTally tally;
    std::optional<RowId> worst;
    for (int64_t row = 0; row < rows; row += stride) {
      const double* other = nearest(block, row, columns).row;
      for (int64_t i = 0; other != nullptr && i < block.width; ++i) {
        if (tally.add(block.row(row)[i], other[columns[i]]) && !block.ids.empty())
          worst = block.ids[row];
      }
    }
    Gap gap = tally.gap(all_.typical(), all_.size());
    gap.piece = block.piece;
    gap.worst_row = worst;
    return gap.count > 0 ? std::optional(gap) : std::nullopt;
  }

 private:
  struct Match {
    const double* row = nullptr;
    double squares = INFINITY;
  };

  bool goes_by_ids(const RowBlock& block) const { return has_ids_ && !block.ids.empty(); }

  ShardColumns best_shard(const RowBlock& block) {
    std::vector<ShardColumns> shards = possible_shards(block.width, blocks_[0].width);
    std::vector<double> misfits(shards.size());
    const int64_t stride = 1 + block.rows() / kRowsThatChooseAShard;
    for (size_t shard = 0; shards.size() > 1 && shard < shards.size(); ++shard) {
      for (int64_t row = 0; row < block.rows(); row += stride) {
        const Match match = nearest(block, row, shards[shard]);
        if (match.row != nullptr) misfits[shard] += match.squares;
      }
    }
    return std::move(shards[std::ranges::min_element(misfits) - misfits.begin()]);
  }

  // Rows mostly follow one another in even steps. Trying that one first lets the others be given
  // up after a few features.
  Match nearest(const RowBlock& block, int64_t row, const ShardColumns& columns) {
    const double* ours = block.row(row);
    Match best;
    const auto is_nearer = [&](const double* other) {
      double squares = 0;
      for (int64_t i = 0; i < block.width && squares < best.squares; ++i) {
        const double difference = difference_of(ours[i], other[columns[i]]);
        squares += difference * difference;
      }
      if (best.row != nullptr && squares >= best.squares) return false;
      best = {other, squares};
      return true;
    };
    if (goes_by_ids(block)) {
      if (const auto same = by_id_.find(block.ids[row]); same != by_id_.end())
        std::ranges::for_each(same->second, is_nearer);
      return best;
    }
    const int64_t count = std::ssize(rows_);
    const int64_t expected = (last_ + stride_) % count;
    const double close_enough = std::pow(1e-12 * all_.size(), 2);
    int64_t found = expected;
    for (int64_t i = 0; i < count && best.squares > close_enough; ++i) {
      if (is_nearer(rows_[(expected + i) % count])) found = (expected + i) % count;
    }
    stride_ = (found - std::exchange(last_, found) + count) % count;
    return best;
  }

  std::vector<RowBlock> blocks_;
  std::vector<const double*> rows_;
  std::map<RowId, std::vector<const double*>> by_id_;
  bool has_ids_ = true;
  GapTally all_;
  int64_t last_ = 0;
  int64_t stride_ = 0;
};

double root_mean_square(const TracedPort& port) {
  GapTally tally;
  for (const TracedPiece& piece : port.pieces) {
    for (const double value : values_of(piece.values)) tally.add(value, value);
  }
  return tally.typical();
}

// By the element's place in the whole weight.
std::map<int64_t, double> summed_boxes(const TracedWeight& weight) {
  std::map<int64_t, double> sums;
  for (const TracedWeight::Box& box : weight.boxes) {
    const Region region{weight.shape, box.offset, box.values.shape, 0, box.values.count};
    const std::vector<double> values = values_of(box.values);
    for (int64_t i = 0; i < region.count; ++i) sums[region.at_local(i).global] += values[i];
  }
  return sums;
}

}  // namespace

std::vector<Gap> gaps_between(const TracedPort& ours, const TracedPort& theirs, double factor,
                              int addends) {
  int64_t every = 1;
  for (const TracedPort* port : {&ours, &theirs}) {
    for (const TracedPiece& piece : port->pieces) every = std::max(every, piece.every);
  }
  const auto has_other_width = [&](const TracedPiece& piece) {
    return piece.width() != theirs.pieces[0].width();
  };
  if (std::ranges::any_of(theirs.pieces, has_other_width)) return {};
  RowFinder finder(blocks_of(theirs, every, 1));
  std::vector<Gap> gaps;
  for (RowBlock& block : blocks_of(ours, every, addends)) {
    for (double& value : block.values) value /= factor;
    if (const std::optional<Gap> gap = finder.gap_of(block)) gaps.push_back(*gap);
  }
  return gaps;
}

double size_ratio(const TracedPort& ours, const TracedPort& theirs) {
  return root_mean_square(ours) / root_mean_square(theirs);
}

std::optional<Gap> gap_between(const TracedWeight& ours, const TracedWeight& theirs,
                               double factor) {
  if (ours.shape != theirs.shape) return std::nullopt;
  const std::map<int64_t, double> own = summed_boxes(ours);
  const std::map<int64_t, double> other = summed_boxes(theirs);
  const auto divided_by = [&](double divisor) {
    GapTally tally;
    for (const auto& [place, value] : own) {
      if (const auto found = other.find(place); found != other.end())
        tally.add(value / divisor, found->second);
    }
    return tally.gap();
  };
  const Gap plain = divided_by(factor);
  if (plain.count == 0) return std::nullopt;
  const double copies = round_factor(1 + plain.gain);
  const bool is_possible = copies <= static_cast<double>(ours.boxes.size()) &&
                           1 / copies <= static_cast<double>(theirs.boxes.size());
  return is_possible ? divided_by(factor * copies) : plain;
}

Gap gap_between(const Tensor& ours, const Tensor& theirs) {
  GapTally tally;
  PairReader pair(ours, theirs);
  for_each_chunk(ours.count(), [&](int64_t first, int64_t length) {
    const auto [a, b] = pair.values(first, length);
    for (int64_t i = 0; i < length; ++i) tally.add(a[i], b[i]);
  });
  return tally.gap();
}

}  // namespace fp8check
