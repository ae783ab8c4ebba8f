// Scalars by name and step, whatever they were read from.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace fp8check {

struct Reading {
  double value = 0;
  double resolution = 0;  // half a unit of the last printed digit; 0 where no digit was lost
};

using Readings = std::map<int, Reading>;  // by step
using Metrics = std::map<std::string, Readings>;

// Our name for a trainer's field or tag: "lm loss" is "loss", and "grad-norm" is "grad_norm".
std::string metric_name(std::string_view theirs);

// A printed number, also "nan" or "inf", with the resolution of its digits.
std::optional<Reading> parse_reading(std::string_view text);

// Equal, or both NaN.
inline bool same_number(double a, double b) {
  return a == b || (a != a && b != b);
}

}  // namespace fp8check
