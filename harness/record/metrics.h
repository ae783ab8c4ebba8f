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

// Equal, or both NaN.
inline bool same_number(double a, double b) {
  return a == b || (a != a && b != b);
}

}  // namespace fp8check
