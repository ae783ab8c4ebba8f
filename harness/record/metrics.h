// Scalars by name and step, whatever they were read from.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "harness/cases/expectations/tolerance.h"

namespace fp8check {

// In output that is not ours. It leaves room for a reader's `step_offset`.
constexpr int kLastForeignStep = INT32_MAX / 2;

struct Reading {
  double value = 0;
  double resolution = 0;  // half a unit of the last printed digit; 0 where no digit was lost
};

using Readings = std::map<int, Reading>;  // by step
using Metrics = std::map<std::string, Readings>;

// Where both have a step, `later` replaces `earlier`.
void overlay(const Metrics& later, Metrics& earlier);

// A printed number, also "nan" or "inf", with the resolution of its digits.
std::optional<Reading> parse_reading(std::string_view text);

// For numbers that were written without their last zeros, so that the longest shows the precision.
// Where all are fp32 values, none is taken as finer than that.
void share_finest_resolution(Readings& readings);

// Whether the steps run 0, 1, 2 or 49, 99, 149, where ours would be one more. A step 0 before a run
// that reaches `last_step` is a reading before training.
bool counts_from_zero(const Readings& readings, int last_step);

// Equal, or both NaN.
inline bool same_number(double a, double b) {
  return a == b || (a != a && b != b);
}

}  // namespace fp8check
