// Errors in what the user gave us. Anything else that is thrown is an internal error.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace fp8check {

// Lines and columns count from 1; 0 is unknown. `file` may also name a flag, such as "--filter".
struct Location {
  std::string file;
  int line = 0;
  int column = 0;
};

struct Problem {
  Location where;
  std::string cause;
  std::string remedy;
};

// what() has, for each problem: file:line:column, the cause, the source line and the remedy.
class InputError : public std::runtime_error {
 public:
  explicit InputError(std::vector<Problem> problems);
  InputError(Location where, std::string cause, std::string remedy);

  const std::vector<Problem>& problems() const { return problems_; }

 private:
  std::vector<Problem> problems_;
};

// Gathers problems, so that the user sees all of them at once.
class Problems {
 public:
  void add(Location where, std::string cause, std::string remedy);
  // Runs `step`, and keeps the problems of an InputError that it throws.
  void attempt(const std::function<void()>& step);
  void throw_if_any() const;

 private:
  std::vector<Problem> problems_;
};

// Throws std::system_error for errno: "cannot <action> <subject>: <reason>".
[[noreturn]] void throw_errno(std::string_view action, std::string_view subject);

}  // namespace fp8check
