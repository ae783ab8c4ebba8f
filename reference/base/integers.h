#pragma once

#include <cstdint>

#include "base/error.h"

namespace reference {

// `what` names the two sides, as in "heads / tp".
inline int64_t divide_exactly(int64_t total, int64_t parts, const char* what) {
  if (parts <= 0 || total % parts != 0) {
    fail(what, " must be a whole number, but it is ", total, " / ", parts, "; change one of them");
  }
  return total / parts;
}

inline int64_t divide_up(int64_t total, int64_t parts) {
  return total / parts + (total % parts > 0 ? 1 : 0);
}

inline int64_t round_up(int64_t value, int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace reference
