// `fp8check compare`.
#pragma once

#include <optional>
#include <string>

#include "harness/base/files.h"
#include "harness/base/text.h"

namespace fp8check {

struct CompareRequest {
  Path ours;
  Path theirs;
  std::string rtol;  // empty: 1e-9, and the digits that were printed
  Strings metrics;   // NAME or NAME=RTOL
  Strings patterns;
  bool partial = false;  // one side may lack steps of the other
};

struct CompareResult {
  bool agree = false;
  std::string text;
};

// InputError where a side cannot be read, or the two have nothing in common.
CompareResult compare_sources(const CompareRequest& request);

}  // namespace fp8check
