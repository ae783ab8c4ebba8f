// From a case file's matrix to its cases.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "harness/plan/case.h"

namespace fp8check {

struct LeftOut {
  int64_t rows = 0;
  Problem example;  // the reason, with the values of the first such row
};

struct ExpansionSummary {
  std::shared_ptr<const CaseFile> file;
  int64_t cases = 0;
  double matrix_rows = 0;
  // Of a full matrix:
  std::map<std::string, LeftOut> invalid;  // by the rule's condition
  int64_t excluded = 0;
  // Of a covering array, in combinations of `strength` values:
  int strength = 0;
  int64_t covered = 0;
  int64_t possible = 0;
  int64_t impossible = 0;

  int64_t invalid_rows() const;
};

// Appends the file's cases to `cases`. `overrides` replace axes and keys in every row.
// InputError if no case is left.
ExpansionSummary expand(const std::shared_ptr<const CaseFile>& file, const Settings& overrides,
                        std::vector<Case>& cases);

}  // namespace fp8check
