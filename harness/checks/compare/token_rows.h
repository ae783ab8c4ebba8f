// An activation, its gradient or an input, over all of a step's microbatches. Layouts cut and order
// its rows differently, so two runs are compared row by row.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "harness/record/record.h"

namespace fp8check {

struct TokenRow {
  std::optional<RowId> id;
  int microbatch = -1;
  const Tensor* tensor = nullptr;
  int64_t first = 0;  // element in that tensor
};

struct TokenRows {
  // Of the tensors with this key's step, name and role.
  TokenRows(const Record& record, const TensorKey& key);

  bool has_gap = false;
  bool has_ids = true;           // each row has its own
  std::optional<int64_t> width;  // absent where the microbatches have several
  double largest = 0;
  double norm = 0;
  std::map<int, const Tensor*> microbatches;
  std::vector<TokenRow> rows;  // without padding
};

// Whether each element stands at the same place in both.
bool have_same_layout(const TokenRows& ours, const TokenRows& theirs);

struct RowDifference {
  // Rows that the other side lacks.
  std::vector<const TokenRow*> only_ours;
  std::vector<const TokenRow*> only_theirs;

  int64_t compared = 0;
  int64_t beyond = 0;
  // The worst element.
  double largest = 0;
  const TokenRow* row = nullptr;  // of ours
  int64_t column = 0;
  double ours = 0;
  double theirs = 0;
};

// Both have one width, and ids. Our values are divided by `factor`.
RowDifference difference_by_ids(const TokenRows& ours, const TokenRows& theirs, double factor,
                                double allowed);

// Both have one width, and equally many rows. Sorting each column takes out the order of the rows,
// and moves no two values further apart than they are in the right order.
RowDifference difference_of_sorted_columns(const TokenRows& ours, const TokenRows& theirs,
                                           double factor, double allowed);

}  // namespace fp8check
