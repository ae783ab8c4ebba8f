// How a failure first shows. Failures that differ in it are different causes, until the cases show
// that they are the same.
#pragma once

#include <compare>
#include <optional>
#include <string>

#include "harness/report/results.h"

namespace fp8check {

struct Symptom {
  std::string check;
  int step = 0;
  std::string place;  // the role, and the tensor's name without the numbers of layers
  // Of the relative error: 0 from 0.03 to 30, and one more or less for each factor of 1,000.
  std::optional<int> size;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees the 0 of the implicit comparison
  auto operator<=>(const Symptom&) const = default;
};

// Of the case's leading failure, or as remember_symptom() kept it.
Symptom symptom_of(const CaseResult& result);

// The first line of its message, without the numbers.
std::string words_of(const Failure& failure);
// A check of the run itself has many rules, and two faults seldom break the same one.
bool break_one_rule(const Failure& a, const Failure& b);

// Before a closer look at one case finds an earlier failure, which the others would then lack.
void remember_symptom(const Symptom& symptom, CaseResult& result);

}  // namespace fp8check
