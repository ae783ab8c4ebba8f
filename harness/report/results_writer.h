#pragma once

#include <string>
#include <vector>

#include "harness/report/blame.h"
#include "harness/report/results.h"

namespace fp8check {

// The content of results.json.
std::string results_text(const Results& results, const std::vector<Group>& groups);

}  // namespace fp8check
