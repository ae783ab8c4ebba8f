// Starts jobs as cores and GPUs come free, each on a thread of its own.
#pragma once

#include <functional>
#include <vector>

#include "harness/launch/resources.h"
#include "harness/launch/stop_signal.h"

namespace fp8check {

struct Job {
  Demand demand;
  // Calls its second argument once it no longer needs its GPUs, so that checking overlaps training.
  std::function<void(const Grant&, const std::function<void()>&)> work;
};

struct SchedulerHooks {
  std::function<void()> tick;     // a few times a second, and after each job
  std::function<void()> starved;  // nothing runs, since other processes hold the GPUs
};

// Takes the first waiting job that fits. After a stop, starts no more and waits for the others.
// An exception from a job or hook requests a stop, and is thrown once all threads have ended.
void run_jobs(const std::vector<Job>& jobs, Resources& resources, const StopSignal& stop,
              const SchedulerHooks& hooks);

}  // namespace fp8check
