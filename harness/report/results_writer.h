#pragma once

#include <string>
#include <vector>

#include "harness/report/blame.h"
#include "harness/report/results.h"

namespace fp8check {

// The content of results.json.
std::string results_text(const Results& results, const std::vector<Group>& groups);

// As write_results, for a caller that has the groups already.
void write_results(const Results& results, const std::vector<Group>& groups, const Path& folder);

}  // namespace fp8check
