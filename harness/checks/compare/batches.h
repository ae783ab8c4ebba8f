// Whether two runs trained on the same samples, whichever ranks and microbatches held them.
#pragma once

#include "harness/checks/findings.h"

namespace fp8check {

// If the runs read different samples at or before the first of `findings`, says so in their place.
// It never fails a run that has none. `other` names that side: "baseline".
void blame_other_samples(const Record& ours, const Record& theirs, const std::string& other,
                         Findings& findings);

}  // namespace fp8check
