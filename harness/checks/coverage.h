// Words for what a check compared, and for what it did not.
#pragma once

#include <set>
#include <string>

namespace fp8check {

// "step 3", "steps 1, 2, 5-8", or for many scattered ones "40 steps from 2 to 80".
std::string steps_text(const std::set<int>& steps);
// "a", "a and b", or "a and 4 more".
std::string names_text(const std::set<std::string>& names);

}  // namespace fp8check
