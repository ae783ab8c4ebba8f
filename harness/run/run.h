// Running cases: plan, launch, check, and keep results.json current.
#pragma once

#include <optional>
#include <vector>

#include "harness/checks/judge.h"
#include "harness/launch/helper.h"
#include "harness/launch/launcher.h"
#include "harness/launch/worker_pool.h"
#include "harness/plan/plan.h"
#include "harness/plan/shard.h"
#include "harness/report/progress.h"

namespace fp8check {

// Where runs happen.
struct Host {
  Environment environment;
  LaunchOptions launch;
  std::shared_ptr<ForkServer> fork_server;
  Machine machine;

  // Call it while the process is small: see ForkServer.
  static Host probe(const Environment& environment, const LaunchOptions& launch = {});
  Captured ask(const Strings& helper) const {
    return capture_output(*fork_server, helper, environment);
  }
};

// What a run makes of the `golden` check.
enum class GoldenMode {
  kCheck,
  kOff,
  kRecord,  // a missing golden is no failure
  kAccept,  // nor is one that differs
};

inline constexpr int kMostRepeats = 1000;

struct RunOptions {
  Path out;  // an empty folder, or one that OutFolder prepared
  DeviceRequest device_choice;
  std::optional<Path> golden_folder;
  GoldenMode goldens = GoldenMode::kCheck;
  bool compares = true;  // else no baseline or twin is run
  int jobs = 0;          // 0: as many as the cores and GPUs take
  bool warm = true;
  std::shared_ptr<WorkerPool> workers;  // if they are to stay warm from one plan to the next
  int repeat = 1;
  int64_t kept_bytes = int64_t{256} << 20U;  // of the tensors of runs that passed
  Durations durations;                       // to start the longest first
};

std::shared_ptr<WorkerPool> make_worker_pool(const RunOptions& options, const Host& host);

// Nothing is launched yet. InputError for all that can be found wrong beforehand.
Plan plan_cases(const std::vector<Case>& cases, const RunOptions& options, const Host& host);

// Launches runs that belong to no case, in folders below `options.out`, and gives them in order.
// After Ctrl-C there are fewer.
std::vector<FinishedRun> launch_runs(const std::vector<RunSpec>& specs, const RunOptions& options,
                                     const Host& host);

// Runs the plan until it is done or Ctrl-C comes. `results` brings what the caller knows: origin,
// labels, shard, strictness, and finished cases to carry over. Writes results.json and the other
// report files, but prints only through `progress`.
Results run_plan(const Plan& plan, const RunOptions& options, const Host& host, Progress& progress,
                 Results results = {});

}  // namespace fp8check
