// One side of `fp8check compare`: anything that holds values by step, told apart by its content.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/base/regex.h"
#include "harness/checks/compare/summary.h"

namespace fp8check {

struct Source {
  std::string kind;  // as `compare` prints it
  RunSummary run;    // of a record, only the metrics
  std::optional<Record> record;
  bool ours = false;                 // a record or a golden of fp8check
  bool may_count_from_zero = false;  // its form does not say where steps start
  // A metric with two values at one step cannot be compared.
  std::map<std::string, Problem> conflicts;
};

// `patterns` are for a log in no known form. InputError with the cause for anything else.
Source read_source(const Path& path, const std::vector<Regex>& patterns = {});

}  // namespace fp8check
