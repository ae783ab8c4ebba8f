#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace reference {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw std::runtime_error(concat(parts...));
}

// On one line, and without the stack trace that LibTorch appends.
inline std::string message_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  std::string text = torch_error ? torch_error->what_without_backtrace() : error.what();
  std::ranges::replace(text, '\n', ' ');
  return text;
}

// The failure of the rank that failed first.
struct RankError : std::runtime_error {
  RankError(int failed_rank, const std::exception& cause)
      : std::runtime_error(message_of(cause)), rank(failed_rank) {}

  int rank;
};

// `what` names the two sides, as in "heads / tp".
inline int64_t divide_exactly(int64_t total, int64_t parts, const char* what) {
  if (parts <= 0 || total % parts != 0) {
    fail(what, " must be a whole number, but it is ", total, " / ", parts, "; change one of them");
  }
  return total / parts;
}

inline int64_t divide_up(int64_t total, int64_t parts) {
  return (total + parts - 1) / parts;
}

inline int64_t round_up(int64_t value, int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace reference
