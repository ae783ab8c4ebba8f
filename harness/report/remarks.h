#pragma once

#include <vector>

#include "harness/report/overview.h"

namespace fp8check {

// Everything beside the causes of failure that a reader must know, most serious first.
std::vector<Remark> remarks_on(const Results& results);

}  // namespace fp8check
