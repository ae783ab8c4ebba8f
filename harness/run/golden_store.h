// Stores the goldens that a run left as candidates.
#pragma once

#include <optional>
#include <ostream>
#include <vector>

#include "harness/run/run.h"

namespace fp8check {

struct StoreCounts {
  int added = 0;
  int replaced = 0;
  int withheld = 0;  // by a failed case or, when recording, by an existing file
};

// Copies the candidates that a run left in `artifact` to the golden folders of `files`, or to
// `golden_folder`. Only with `replace` are existing goldens changed. Says what it does on `out`.
StoreCounts store_candidates(const Results& results, const Path& artifact,
                             const std::vector<std::shared_ptr<const CaseFile>>& files,
                             const std::optional<Path>& golden_folder, bool replace,
                             std::ostream& out);

}  // namespace fp8check
