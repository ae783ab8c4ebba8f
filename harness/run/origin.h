// Where a run came from: enough to reproduce it, and never a secret.
#pragma once

#include "harness/run/run.h"

namespace fp8check {

std::string_view release_version();

// {"fp8check", "started", "commit", "dirty", "changes", "arguments", "options": {"device",
// "transport", "launcher", "golden", "repeat"}, "machine": {"cpu", "cores", "gpus": [{"name",
// "compute_capability", "memory_mib", "driver"}]}, "variables"}. The commit is that of the working
// folder, if it has one, and "changes" a digest of what is not committed.
Json describe_origin(const Strings& arguments, const RunOptions& options, const Host& host);

// Of the text of these cases' files and manifests, which need not be in any commit.
std::string digest_of_inputs(const std::vector<Case>& cases);

// The part of an origin that a golden keeps.
Json provenance_of(const Json& origin);

}  // namespace fp8check
