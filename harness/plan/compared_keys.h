// Which keys of a case its baseline and twin put to the test, and which nothing does.
#pragma once

#include <map>
#include <optional>

#include "harness/plan/key_routes.h"

namespace fp8check {

struct ComparedKeys {
  // Absent where the case is its own baseline or twin. Empty where the trainer cannot tell the two
  // runs apart, so that nothing is compared.
  std::optional<Strings> baseline;
  std::optional<Strings> twin;
  Variables left_out;  // with the reason: parallel axes, and keys that a rule's `when` exempts
};

ComparedKeys compared_keys(const Case& subject, const DeviceChoice& choice, KeyRoutes& routes);

// Refuses a case with a parallel axis that no rule of its manifest resets. For a case that has no
// golden either, that axis could be wrong by any amount.
void require_parallel_axes_reset(const Case& subject, bool golden_flag_is_off);

// Each key that the file varies, with the reason to give if no case compares it.
Variables varied_keys(const CaseFile& file);
// Whether a baseline or twin rule changes this case, as far as can be told on any machine.
bool may_be_compared(const Case& subject);

}  // namespace fp8check
