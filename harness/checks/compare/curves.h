// The `curves` of a verdict's evidence: loss and gradient norm, at no more than 200 steps.
#pragma once

#include "harness/checks/compare/limits.h"

namespace fp8check {

void draw_curves(const Metrics& run, Json& evidence);
// Adds `other` ("baseline", "golden") to the run's curves, and the band if they have none yet.
void draw_beside(const char* other, const Metrics& metrics, const Limits& limits, Json& evidence);

}  // namespace fp8check
