// What the harness takes from its own process: variables, and where it is installed.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/base/files.h"

namespace fp8check {

using Variables = std::map<std::string, std::string>;

// Read once in main and passed down, so that tests can make their own.
struct Environment {
  Variables variables;
  Path bin;   // the folder of the harness's executable
  Path home;  // holds the shipped runners/, cases/ and golden/

  static Environment of_this_process();

  // A variable that is set to nothing counts as unset.
  std::optional<std::string> get(const std::string& name) const;
  std::string python() const { return get("FP8CHECK_PYTHON").value_or("python3"); }
  // What the user types to start the harness, for the commands that messages suggest.
  std::string command() const { return get("FP8CHECK_COMMAND").value_or("fp8check"); }
  bool in_ci() const;
};

}  // namespace fp8check
