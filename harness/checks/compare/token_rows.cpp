#include "harness/checks/compare/token_rows.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/checks/compare/difference.h"

namespace fp8check {
namespace {

// A vector holds one value for each token.
int64_t width_of_rows(const Tensor& tensor) {
  return tensor.shape.size() < 2 ? 1 : tensor.shape.back();
}

std::vector<std::optional<RowId>> row_ids(const Tensor& tensor) {
  const int64_t width = width_of_rows(tensor);
  std::vector<std::optional<RowId>> ids(tensor.count() / width);
  for (const Piece& piece : tensor.pieces) {
    const int64_t length = piece.place.size.size() < 2 ? 1 : piece.place.size.back();
    for (int64_t row = 0; piece.rows != nullptr && row < piece.place.count / length; ++row) {
      std::optional<RowId>& id = ids[piece.place.at_local(row * length).global / width];
      if (!id) id = piece.row_id(row);
    }
  }
  return ids;
}

// Keeps a reader for each microbatch, since one loads the scales of FP8 codes.
class RowReader {
 public:
  explicit RowReader(int64_t width) : values_(width) {}

  const std::vector<double>& read(const TokenRow& row) {
    TensorReader& reader = readers_.try_emplace(row.tensor, *row.tensor).first->second;
    for_each_chunk(std::ssize(values_), [&](int64_t done, int64_t length) {
      reader.values(row.first + done, length, &values_[done]);
    });
    return values_;
  }

 private:
  std::map<const Tensor*, TensorReader> readers_;
  std::vector<double> values_;
};

void tally_element(const TokenRow& row, int64_t column, double ours, double theirs, double allowed,
                   RowDifference& found) {
  ++found.compared;
  const double difference = same_number(ours, theirs) ? 0 : std::abs(ours - theirs);
  if (!(difference <= allowed)) ++found.beyond;
  if (std::isnan(found.largest) || difference <= found.largest) return;
  found.largest = difference;
  found.row = &row;
  found.column = column;
  found.ours = ours;
  found.theirs = theirs;
}

using SortedColumn = std::vector<std::pair<double, const TokenRow*>>;

std::vector<SortedColumn> sorted_columns(const TokenRows& side) {
  std::vector<SortedColumn> columns(side.width.value_or(0));
  RowReader reader(std::ssize(columns));
  for (const TokenRow& row : side.rows) {
    const std::vector<double>& values = reader.read(row);
    for (size_t i = 0; i < values.size(); ++i) columns[i].emplace_back(values[i], &row);
  }
  for (SortedColumn& column : columns) {
    std::sort(column.begin(), column.end(), [](const auto& a, const auto& b) {
      return std::isnan(b.first) ? !std::isnan(a.first) : a.first < b.first;
    });
  }
  return columns;
}

}  // namespace

TokenRows::TokenRows(const Record& record, const TensorKey& key) {
  std::set<int64_t> widths;
  std::set<RowId> ids;
  for (auto at = record.tensors.lower_bound({key.step, key.name, key.role});
       at != record.tensors.end() && at->first.step == key.step && at->first.name == key.name &&
       at->first.role == key.role;
       ++at) {
    const auto& [part, tensor] = *at;
    microbatches[part.microbatch] = &tensor;
    has_gap = has_gap || tensor.gap;
    if (tensor.gap || tensor.count() == 0) continue;
    widths.insert(width_of_rows(tensor));
    largest = std::max(largest, largest_finite(tensor));
    norm = std::hypot(norm, tensor.norm);
    int64_t first = 0;
    for (const std::optional<RowId>& id : row_ids(tensor)) {
      const int64_t start = std::exchange(first, first + width_of_rows(tensor));
      if (id && (*id)[0] < 0) continue;
      has_ids = has_ids && id && ids.insert(*id).second;
      rows.push_back({id, part.microbatch, &tensor, start});
    }
  }
  if (widths.size() == 1) width = *widths.begin();
}

bool have_same_layout(const TokenRows& ours, const TokenRows& theirs) {
  const auto same_shape = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second->shape == b.second->shape;
  };
  const auto same_id = [](const TokenRow& a, const TokenRow& b) {
    return !a.id || !b.id || a.id == b.id;
  };
  int64_t with_padding = 0;
  for (const auto& [index, tensor] : ours.microbatches) {
    if (tensor->count() > 0) with_padding += tensor->count() / width_of_rows(*tensor);
  }
  return std::ranges::equal(ours.microbatches, theirs.microbatches, same_shape) &&
         with_padding == std::ssize(ours.rows) &&
         std::ranges::equal(ours.rows, theirs.rows, same_id);
}

RowDifference difference_by_ids(const TokenRows& ours, const TokenRows& theirs, double factor,
                                double allowed) {
  std::map<std::optional<RowId>, const TokenRow*> unmatched;
  for (const TokenRow& row : theirs.rows) unmatched[row.id] = &row;
  RowDifference found;
  RowReader our_reader(ours.width.value_or(0));
  RowReader their_reader(theirs.width.value_or(0));
  for (const TokenRow& row : ours.rows) {
    const auto other = unmatched.extract(row.id);
    if (other.empty()) {
      found.only_ours.push_back(&row);
      continue;
    }
    const std::vector<double>& a = our_reader.read(row);
    const std::vector<double>& b = their_reader.read(*other.mapped());
    for (int64_t i = 0; i < std::ssize(a); ++i)
      tally_element(row, i, a[i] / factor, b[i], allowed, found);
  }
  for (const auto& [id, row] : unmatched) found.only_theirs.push_back(row);
  return found;
}

RowDifference difference_of_sorted_columns(const TokenRows& ours, const TokenRows& theirs,
                                           double factor, double allowed) {
  const std::vector<SortedColumn> a = sorted_columns(ours);
  const std::vector<SortedColumn> b = sorted_columns(theirs);
  RowDifference found;
  for (int64_t column = 0; column < std::ssize(a); ++column) {
    for (size_t i = 0; i < a[column].size(); ++i) {
      const auto [value, row] = a[column][i];
      tally_element(*row, column, value / factor, b[column][i].first, allowed, found);
    }
  }
  return found;
}

}  // namespace fp8check
