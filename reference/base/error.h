#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <cerrno>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>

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

// Each word after a space, for the end of a message.
template <typename Words>
std::string listed(const Words& words) {
  std::string text;
  for (const auto& word : words) text.append(" ").append(word);
  return text;
}

// Why the last system call failed.
inline std::string system_cause() {
  return std::generic_category().message(errno);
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

}  // namespace reference
