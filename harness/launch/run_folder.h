// The folder of one run: `scratch/`, and `phase-N/` with the config, the logs and `out/`.
#pragma once

#include "harness/base/files.h"

namespace fp8check {

// Removes what a run wrote in `folder`, and the folder itself if nothing else is in it.
void clear_run_folder(const Path& folder);
// Moves what the run has written so far to `attempt-NUMBER/`, which it returns.
Path set_aside_attempt(const Path& folder, size_t number);
// Does nothing to a folder that holds anything, or to a file.
void remove_if_empty(const Path& folder);

}  // namespace fp8check
