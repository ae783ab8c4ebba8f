// What reports and diagnoses need to know about a check, so that they need not know its name.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "harness/base/text.h"

namespace fp8check {

// What a check holds a run against.
enum class Reference : uint8_t { kItself, kRepeat, kBaseline, kTwin, kCore, kGolden };

struct CheckTraits {
  Reference reference = Reference::kItself;
  bool judges_ending = false;   // whether the run came to its end; the others need that
  bool judges_numbers = false;  // one wrong number can show in any of these first
  bool needs_tensors = false;   // it is n/a for a trainer that records none

  // A repeat shows only that a run equals itself.
  bool compares() const { return reference > Reference::kRepeat; }
  bool compares_runs() const { return compares() && reference != Reference::kGolden; }
};

// In the order in which they run.
Strings check_names();
// The defaults for a name that only another version of fp8check knows.
CheckTraits traits_of(std::string_view check);
// The check that compares with `reference`.
std::string check_against(Reference reference);

}  // namespace fp8check
