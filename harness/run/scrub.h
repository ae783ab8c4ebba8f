// Takes secrets out of what a run leaves in --out. Logs are not here: see BoundedLog.
#pragma once

#include "harness/launch/outcome.h"
#include "harness/report/results.h"

namespace fp8check {

// The configs, and all that the trainer wrote under {out} and {scratch}. A file that cannot be
// scrubbed is deleted. The folder loses its mark only if nothing doubtful is left.
void scrub_run_folder(const RunOutcome& outcome, const Secrets& secrets);

// The paths that lead to the case's file and logs stay as they are.
void scrub_entry(CaseResult& entry, const Secrets& secrets);
void scrub_origin(Json& origin, const Secrets& secrets);

}  // namespace fp8check
