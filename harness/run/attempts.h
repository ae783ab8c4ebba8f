// One run, from its launch until its folder is safe to upload.
#pragma once

#include "harness/checks/judge.h"
#include "harness/launch/execute.h"

namespace fp8check {

// Launches the run in a folder of its own below `out`, examines it, and scrubs what it wrote. It is
// launched again only if it lost its port before any step, and each attempt keeps its files.
// `launched` is called once no process is left. Absent if the run was interrupted.
std::optional<FinishedRun> launch_and_examine(const Executor& executor, const RunSpec& spec,
                                              const Path& out, const std::vector<Gpu>& gpus,
                                              const std::shared_ptr<const Secrets>& secrets,
                                              const std::function<void()>& launched);

}  // namespace fp8check
