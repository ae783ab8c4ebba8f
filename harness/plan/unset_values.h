// What a selection of cases leaves untried.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/plan/case.h"

namespace fp8check {

// By trainer: "clip" for a declared key that always has its default, and "norm=rmsnorm" for a
// declared value that no case has.
std::map<std::string, Strings> unset_values(const std::vector<Case>& cases);

}  // namespace fp8check
