#include "harness/run/scheduler.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

namespace fp8check {
namespace {

constexpr std::chrono::milliseconds kTick(100);

class Scheduler {
 public:
  Scheduler(const std::vector<Job>& jobs, Resources& resources, const StopSignal& stop)
      : resources_(resources), stop_(stop) {
    for (const Job& job : jobs) waiting_.push_back(&job);
  }

  void run(const SchedulerHooks& hooks) {
    std::unique_lock lock(mutex_);
    while (!running_.empty() || (!waiting_.empty() && !stop_.requested())) {
      guarded(lock, [&] {
        if (!stop_.requested()) start_what_fits();
        const bool starved = running_.empty() && !waiting_.empty();
        lock.unlock();
        if (starved) hooks.starved();
        hooks.tick();
        lock.lock();
        if (starved) resources_.release_idle_gpus();
      });
      changed_.wait_for(lock, kTick, [&] { return std::exchange(has_news_, false); });
      running_.remove_if([](const Running& entry) { return entry.finished; });
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct Running {
    Grant grant;
    bool finished = false;
    std::jthread thread;
  };

  // Leaves `lock` held.
  template <typename Action>
  void guarded(std::unique_lock<std::mutex>& lock, const Action& action) {
    std::exception_ptr error;
    try {
      action();
    } catch (...) {
      error = std::current_exception();
      stop_.request();
    }
    if (!lock.owns_lock()) lock.lock();
    if (!error_) error_ = error;
  }

  void start_what_fits() {
    std::vector<Demand> refused;
    for (auto job = waiting_.begin(); job != waiting_.end() && resources_.has_free_core();) {
      const Demand& demand = (*job)->demand;
      const bool hopeless = is_in(demand, refused);
      if (auto grant = hopeless ? std::nullopt : resources_.try_take(demand)) {
        start(**job, std::move(*grant));
        job = waiting_.erase(job);
      } else {
        if (!hopeless) refused.push_back(demand);
        ++job;
      }
    }
  }

  void start(const Job& job, Grant grant) {
    std::list<Running> started(1);  // joins `running_` only once it has a thread
    Running& entry = started.front();
    entry.grant = std::move(grant);
    entry.thread = std::jthread([this, &job, &entry] {
      std::unique_lock lock(mutex_, std::defer_lock);
      guarded(lock, [&] { job.work(Grant(entry.grant), [&] { give_back_gpus(entry.grant); }); });
      resources_.give_back(entry.grant);
      entry.finished = has_news_ = true;
      changed_.notify_one();
    });
    running_.splice(running_.end(), started);
  }

  void give_back_gpus(Grant& grant) {
    if (grant.gpus.empty()) return;
    const std::lock_guard lock(mutex_);
    resources_.give_back({0, std::exchange(grant.gpus, {}), grant.gpu_share});
    has_news_ = true;
    changed_.notify_one();
  }

  Resources& resources_;
  const StopSignal& stop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_news_ = false;
  std::exception_ptr error_;
  std::list<const Job*> waiting_;
  std::list<Running> running_;
};

}  // namespace

void run_jobs(const std::vector<Job>& jobs, Resources& resources, const StopSignal& stop,
              const SchedulerHooks& hooks) {
  Scheduler(jobs, resources, stop).run(hooks);
}

}  // namespace fp8check
