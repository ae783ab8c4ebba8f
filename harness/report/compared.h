// What the cases that passed were compared with, and what was compared with nothing.
#pragma once

#include <string>
#include <vector>

#include "harness/report/results.h"

namespace fp8check {

// Cases that one check held to the same kind of limits.
struct Compared {
  std::string check;
  Strings keys;  // in which they differ from the other run; none for a golden
  int64_t cases = 0;
  std::string limits;    // how closely
  std::string evidence;  // what was compared, in the first of the cases
};

// Keys or evidence that are left out for one reason.
struct NotCompared {
  Strings subjects;
  std::string reason;
  int64_t cases = 0;  // 0 where it holds for whole files
};

std::vector<Compared> what_was_compared(const Results& results);
std::vector<NotCompared> what_was_not_compared(const Results& results);
std::string describe(const Compared& compared);
std::string describe(const NotCompared& left_out);

// The files in which cases passed without a comparison having been made, each with the cause and
// the remedy. Any of these keeps a run from passing.
Strings files_not_compared(const Results& results);
bool is_crash_test(const Results& results, const CaseResult& result);

}  // namespace fp8check
