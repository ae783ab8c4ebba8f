#include "harness/run/attempts.h"

#include <fmt/format.h>

#include <thread>

#include "harness/checks/completed/ending.h"
#include "harness/launch/locks.h"
#include "harness/launch/run_folder.h"
#include "harness/record/reader.h"
#include "harness/run/scrub.h"

namespace fp8check {
namespace {

constexpr size_t kMostRetries = 2;

Path folder_of_run(const RunSpec& spec, const Path& out, const Secrets& secrets) {
  const std::string name = spec.id + "," + spec.transport;
  const std::string shown = secrets.scrub(name, Medium::kNames);
  return std::filesystem::absolute(out) / "runs" /
         file_name_for(shown == name ? name : fmt::format("{},{:x}", shown, stable_hash(name)));
}

// Runs that write to one file outside their folders take turns, or each would read the other's.
Descriptor wait_for_readers_path(const Executor& executor, const RunSpec& spec,
                                 const Path& folder) {
  const Path path =
      Reader(spec.metrics, spec.manifest)
          .path_for({.out = folder / "phase-1" / "out", .scratch = folder / "scratch"});
  if (*path.lexically_relative(folder).begin() != "..") return {};
  const Path lock =
      lock_folder(executor.environment) / fmt::format("reader-{:x}", stable_hash(path.string()));
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    Descriptor turn = try_lock(lock);
    if (turn || (executor.stop != nullptr && executor.stop->requested())) return turn;
  }
}

}  // namespace

std::optional<FinishedRun> launch_and_examine(const Executor& executor, const RunSpec& spec,
                                              const Path& out, const std::vector<Gpu>& gpus,
                                              const std::shared_ptr<const Secrets>& secrets,
                                              const std::function<void()>& launched) {
  const Path folder = folder_of_run(spec, out, *secrets);
  clear_run_folder(folder);
  Descriptor turn = wait_for_readers_path(executor, spec, folder);
  Strings retries;
  for (double seconds = 0;;) {
    RunOutcome outcome = executor.execute(spec, folder, gpus, secrets, *watch_output(spec));
    outcome.seconds = seconds += outcome.seconds;
    outcome.retries = retries;
    const PhaseOutcome& last = outcome.phases.back();
    if (last.ending == Ending::kInterrupted) {
      scrub_run_folder(outcome, *secrets);
      return std::nullopt;
    }
    const bool again = retries.size() < kMostRetries && lost_its_port(last) &&
                       Reader(spec.metrics, spec.manifest).read({last}).phases[0].steps.empty();
    if (again) {
      scrub_run_folder(outcome, *secrets);
      const Path kept = set_aside_attempt(folder, retries.size() + 1);
      retries.push_back(
          fmt::format("a port was in use; that attempt's logs are in {}",
                      kept.lexically_relative(folder.parent_path().parent_path()).string()));
      continue;
    }
    turn.close();
    launched();
    FinishedRun finished = examine(spec, std::move(outcome));
    scrub_run_folder(finished.outcome, *secrets);
    return finished;
  }
}

}  // namespace fp8check
