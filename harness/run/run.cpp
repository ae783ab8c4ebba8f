#include "harness/run/run.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/launch/locks.h"
#include "harness/launch/machine_probe.h"
#include "harness/launch/setup.h"
#include "harness/run/attempts.h"
#include "harness/run/case_results.h"
#include "harness/run/follow_up.h"
#include "harness/run/golden_owners.h"
#include "harness/run/live_results.h"
#include "harness/run/origin.h"
#include "harness/run/scheduler.h"

namespace fp8check {
namespace {

// The longest cases first, each after the runs that it is compared with, so that a verdict comes
// with every run and few tensors wait on disk.
std::vector<size_t> launch_order(const Plan& plan, const Durations& past) {
  std::vector<Case> cases;
  for (const PlannedCase& planned : plan.cases) {
    cases.push_back({.id = planned.subject.id, .ranks = planned.subject.ranks});
  }
  const std::vector<double> seconds = expected_seconds(cases, past);
  std::vector<size_t> by_length(cases.size());
  std::iota(by_length.begin(), by_length.end(), 0);
  std::stable_sort(by_length.begin(), by_length.end(),
                   [&](size_t a, size_t b) { return seconds[a] > seconds[b]; });
  std::vector<size_t> order;
  std::vector<bool> listed(plan.runs.size());
  for (const size_t index : by_length) {
    std::vector<size_t> runs = plan.cases[index].runs();
    std::stable_partition(runs.begin(), runs.end(),
                          [&](size_t run) { return run != plan.cases[index].own.run; });
    for (const size_t run : runs) {
      if (!listed[run]) order.push_back(run);
      listed[run] = true;
    }
  }
  return order;
}

std::shared_ptr<const Secrets> secrets_of(const Plan& plan, const Executor& executor) {
  const auto secrets = std::make_shared<Secrets>(executor.environment);
  std::set<const CaseFile*> seen;
  for (const PlannedCase& planned : plan.cases) {
    const CaseFile& file = *planned.subject.file;
    if (seen.insert(&file).second) executor.learn_secrets(file.trainer, *secrets);
    secrets->learn_json(planned.subject.config);
  }
  for (const PlannedRun& run : plan.runs) executor.learn_secrets(run.spec, *secrets);
  secrets->learn_sources(executor.environment);
  return secrets;
}

Demand demand_of(const RunSpec& spec, const Host& host) {
  return {spec.cores, host.machine.remote ? 0 : spec.gpus, spec.file->trainer.runs_per_gpu};
}

std::vector<Gpu> granted_gpus(const Grant& grant, const Host& host) {
  std::vector<Gpu> gpus;
  gpus.reserve(grant.gpus.size());
  for (const size_t index : grant.gpus) gpus.push_back(host.machine.gpus[index]);
  return gpus;
}

// What the runs of one call share.
struct Launching {
  Launching(const RunOptions& options, const Host& host)
      : resources(host.machine, options.jobs, lock_folder(host.environment)),
        workers(options.workers ? options.workers : make_worker_pool(options, host)),
        executor{host.environment,  host.machine, host.launch,
                 *host.fork_server, &stop,        options.warm ? workers.get() : nullptr},
        keeps_workers(options.workers && host.machine.gpus.empty()) {}

  // An idle worker holds memory on its GPU, whose lock ends here.
  void finish() const {
    if (!keeps_workers) workers->clear();
  }

  const StopSignal stop;
  Resources resources;
  const std::shared_ptr<WorkerPool> workers;
  const Executor executor;
  const bool keeps_workers;
};

}  // namespace

Host Host::probe(const Environment& environment, const LaunchOptions& launch) {
  const auto fork_server = std::make_shared<ForkServer>();
  return {environment, launch, fork_server, probe_machine(fork_server, environment, launch)};
}

std::shared_ptr<WorkerPool> make_worker_pool(const RunOptions& options, const Host& host) {
  return std::make_shared<WorkerPool>(host.fork_server,
                                      std::max(8, 2 * std::max(host.machine.cores, options.jobs)));
}

Plan plan_cases(const std::vector<Case>& cases, const RunOptions& options, const Host& host) {
  const Executor executor{host.environment, host.machine, host.launch, *host.fork_server};
  // Here and not in `vet`, which a case that is unsupported on this machine never reaches.
  Problems problems;
  std::set<const CaseFile*> seen;
  std::vector<const Manifest*> manifests;
  for (const Case& subject : cases) {
    if (seen.insert(subject.file.get()).second) {
      manifests.push_back(&subject.file->trainer);
      problems.attempt([&] { validate_expect(*subject.file); });
    }
  }
  problems.throw_if_any();
  require_setup(manifests, host.launch, host.environment);
  if (options.goldens != GoldenMode::kOff) {
    GoldenOwners(options.golden_folder, host.environment).require_one_manifest_each(cases);
  }
  const auto vet = [&](const RunSpec& spec) {
    validate_expectations(spec);
    require_setup({&spec.file->trainer}, host.launch,
                  host.environment);  // the core, for `reference`
    return executor.vet(spec);
  };
  return make_plan(
      cases,
      {options.device_choice, options.golden_folder, options.goldens != GoldenMode::kOff,
       options.compares, options.repeat, needs_noise_band, vet},
      host.machine, host.environment);
}

std::vector<FinishedRun> launch_runs(const std::vector<RunSpec>& specs, const RunOptions& options,
                                     const Host& host) {
  Launching launching(options, host);
  Plan plan;
  for (const RunSpec& spec : specs) plan.runs.push_back({.spec = spec});
  const std::shared_ptr<const Secrets> secrets = secrets_of(plan, launching.executor);
  std::vector<std::optional<FinishedRun>> slots(specs.size());
  std::vector<Job> jobs;
  for (size_t run = 0; run < specs.size(); ++run) {
    const auto perform = [&, run](const Grant& grant, const std::function<void()>& free_gpus) {
      slots[run] = launch_and_examine(launching.executor, specs[run], options.out,
                                      granted_gpus(grant, host), secrets, free_gpus);
    };
    jobs.push_back({demand_of(specs[run], host), perform});
  }
  run_jobs(jobs, launching.resources, launching.stop, {[] {}, [&] { launching.workers->clear(); }});
  launching.finish();
  std::vector<FinishedRun> finished;
  for (std::optional<FinishedRun>& slot : slots) {
    if (slot) finished.push_back(std::move(*slot));
  }
  return finished;
}

Results run_plan(const Plan& plan, const RunOptions& options, const Host& host, Progress& progress,
                 Results results) {
  Launching launching(options, host);
  FinishedRuns finished_runs(plan, options, provenance_of(results.origin));
  const std::shared_ptr<const Secrets> secrets = secrets_of(plan, launching.executor);
  LiveResults live_results(plan, options, host, *secrets, progress, std::move(results));

  const auto perform = [&](size_t run, const Grant& grant, const std::function<void()>& free_gpus) {
    const RunSpec spec = finished_runs.spec_to_launch(run);
    live_results.run_started(run);
    const auto launch = [&](const RunSpec& next) {
      std::vector<Gpu> gpus = granted_gpus(grant, host);
      gpus.resize(std::min<size_t>(gpus.size(), next.gpus));
      return launch_and_examine(launching.executor, next, options.out, gpus, secrets, [&] {
        if (!plan.runs[run].noisy_baseline) free_gpus();  // which may have to follow
      });
    };
    std::optional<FinishedRun> finished = launch(spec);
    if (!finished || !follow_up(plan.runs[run], *finished, launch)) return;
    live_results.run_finished(run, *finished);
    finished_runs.add(run, std::move(*finished),
                      [&](Judgement next) { live_results.case_judged(std::move(next)); });
  };
  bool told = false;
  const auto starved = [&] {
    launching.workers->clear();
    if (!std::exchange(told, true))
      live_results.notice("waiting for GPUs that another fp8check is using");
  };
  const auto perform_all = [&](const std::vector<size_t>& runs) {
    std::vector<Job> jobs;
    jobs.reserve(runs.size());
    for (const size_t run : runs) {
      jobs.push_back({demand_of(plan.runs[run].spec, host), std::bind_front(perform, run)});
    }
    run_jobs(jobs, launching.resources, launching.stop, {[&] { live_results.tick(); }, starved});
  };
  perform_all(launch_order(plan, options.durations));
  while (!launching.stop.requested()) {
    const std::vector<size_t> noise = finished_runs.take_wanted_runs();
    if (noise.empty()) break;
    live_results.measuring_noise(noise.size());
    perform_all(noise);
  }
  launching.finish();
  return live_results.finish(launching.stop.requested());
}

}  // namespace fp8check
