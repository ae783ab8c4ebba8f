#include "harness/base/error.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "harness/base/secrets.h"
#include "harness/base/text.h"

namespace fp8check {
namespace {

constexpr size_t kMostProblemsShown = 30;
constexpr size_t kMostProblemsGathered = 200;  // each costs a pass over its file
constexpr size_t kLongestSourceLine = 200;

// Empty where the line is unreadable or too long to help.
std::string source_line(const Location& where) {
  std::error_code ignored;
  if (where.line <= 0 || !std::filesystem::is_regular_file(where.file, ignored)) return "";
  std::ifstream in(where.file);
  for (int line = 1; line < where.line && in; ++line) {
    in.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  std::string text(kLongestSourceLine, '\0');
  if (!in.getline(text.data(), static_cast<std::streamsize>(text.size()))) return "";
  text.resize(text.find('\0'));
  if (text.ends_with('\r')) text.pop_back();
  std::replace(text.begin(), text.end(), '\t', ' ');
  return without_own_secrets(printable(without_bom(text)));
}

std::string describe_problem(const Problem& problem) {
  const Location& where = problem.where;
  std::string text = where.file;
  if (where.line > 0) text += fmt::format(":{}", where.line);
  if (where.line > 0 && where.column > 0) text += fmt::format(":{}", where.column);
  text = printable(text + (text.empty() ? "" : ": ") + problem.cause);
  if (const std::string source = source_line(where); !source.empty()) {
    text += fmt::format("\n  {:>4} | {}", where.line, source);
    if (where.column > 0) text += fmt::format("\n       | {:>{}}", "^", where.column);
  }
  if (!problem.remedy.empty()) text += "\n  remedy: " + printable(problem.remedy);
  return text;
}

std::string describe_problems(const std::vector<Problem>& problems) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(problems.size(), kMostProblemsShown); ++i) {
    parts.push_back(describe_problem(problems[i]));
  }
  if (problems.size() > parts.size()) {
    parts.push_back(fmt::format("and {}{} more",
                                problems.size() < kMostProblemsGathered ? "" : "at least ",
                                problems.size() - parts.size()));
  }
  return join(parts, "\n");
}

}  // namespace

InputError::InputError(std::vector<Problem> problems)
    : std::runtime_error(describe_problems(problems)), problems_(std::move(problems)) {}

InputError::InputError(Location where, std::string cause, std::string remedy)
    : InputError(std::vector<Problem>{{std::move(where), std::move(cause), std::move(remedy)}}) {}

void Problems::add(Location where, std::string cause, std::string remedy) {
  const bool known = std::any_of(problems_.begin(), problems_.end(), [&](const Problem& other) {
    return other.cause == cause && other.where.line == where.line && other.where.file == where.file;
  });
  if (!known) problems_.push_back({std::move(where), std::move(cause), std::move(remedy)});
  if (problems_.size() >= kMostProblemsGathered) throw_if_any();
}

void Problems::attempt(const std::function<void()>& step) {
  try {
    step();
  } catch (const InputError& error) {
    for (const Problem& problem : error.problems()) {
      add(problem.where, problem.cause, problem.remedy);
    }
  }
}

void Problems::throw_if_any() const {
  if (!problems_.empty()) throw InputError(problems_);
}

void throw_errno(std::string_view action, std::string_view subject) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(),
                          fmt::format("cannot {} {}", action, subject));
}

}  // namespace fp8check
