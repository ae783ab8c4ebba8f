#include "harness/launch/supervise.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <system_error>

#include "harness/launch/stall_watch.h"

namespace fp8check {
namespace {

constexpr int kPollMs = 50;
constexpr double kHeartbeatInterval = 0.25;
// The rank at fault may still be writing its traceback when a peer dies of the lost connection.
constexpr double kGraceAfterFailure = 1;
constexpr double kGraceBeforeKill = 3;

class Supervisor {
 public:
  Supervisor(const std::vector<TaskSpec>& specs, const Supervision& rules, PhaseOutcome& outcome)
      : rules_(rules), outcome_(outcome), stall_(rules.stall), started_(monotonic_now()) {
    for (const TaskSpec& spec : specs) tasks_.emplace_back(spec, rules.fork_server, rules.workers);
  }

  void run() {
    for (pump(); any([](const Task& task) { return !task.done(); }); pump()) {
      if (!stop_at_) look_for_trouble();
      if (stop_at_) stop_tasks(elapsed() - *stop_at_);
      std::vector<pollfd> events;
      for (const Task& task : tasks_) task.add_events(events);
      poll(events.data(), events.size(), kPollMs);
    }
    for (const Task& task : tasks_) note_launch_problems(task);
    collect();
  }

 private:
  template <typename Predicate>
  bool any(const Predicate& predicate) const {
    return std::any_of(tasks_.begin(), tasks_.end(), predicate);
  }

  double elapsed() const { return static_cast<double>(monotonic_now() - started_) * 1e-9; }

  void pump() {
    for (Task& task : tasks_) task.pump();
  }

  void end(Ending ending, std::string detail) {
    if (outcome_.ending != Ending::kExited) return;
    outcome_.ending = ending;
    outcome_.detail = std::move(detail);
    stop_at_ = elapsed();
  }

  void note_launch_problems(const Task& task) {
    if (const auto& ending = task.ending(); ending && ending->start_error != 0) {
      const ProcessSpec& process = task.spec().process;
      end(Ending::kNotStarted,
          fmt::format("`{}` could not be started in {}: {}", process.arguments.front(),
                      process.cwd.string(), std::generic_category().message(ending->start_error)));
    }
    if (!task.log().error().empty()) {
      end(Ending::kOutputLost, fmt::format("the log {} could not be written: {}",
                                           task.spec().log.string(), task.log().error()));
    }
  }

  void look_for_trouble() {
    for (const Task& task : tasks_) note_launch_problems(task);
    if (stop_at_ || !any([](const Task& task) { return !task.ending(); })) return;
    if (any([](const Task& task) { return task.failed(); })) {
      stop_at_ = elapsed() + kGraceAfterFailure;
    } else if (rules_.stop != nullptr && rules_.stop->requested()) {
      end(Ending::kInterrupted, "the run was interrupted");
    } else if (elapsed() > rules_.timeout) {
      end(Ending::kTimedOut, fmt::format("timed out after {:g} s", rules_.timeout));
    } else if (const auto silence = check_heartbeat()) {
      end(Ending::kStalled, fmt::format("stalled: no heartbeat for {:.0f} s", *silence));
    }
  }

  std::optional<double> check_heartbeat() {
    if (elapsed() < next_heartbeat_check_) return std::nullopt;
    next_heartbeat_check_ = elapsed() + kHeartbeatInterval;
    if (rules_.writes_record) {
      record_ = record_progress(outcome_.out, record_);
      return stall_.observe(record_.bytes, record_.trained, elapsed());
    }
    // Output does not say whether training has begun, so only a stated limit applies to it.
    uint64_t output = 0;
    for (const Task& task : tasks_) output += task.log().appended();
    return stall_.observe(output, false, elapsed());
  }

  void stop_tasks(double overdue) {
    const int level = overdue < 0 ? 0 : overdue < kGraceBeforeKill ? 1 : 2;
    if (level == stop_level_) return;
    stop_level_ = level;
    for (Task& task : tasks_) task.stop(level == 2);
  }

  void collect() {
    const auto ended_at = [](const Task& task) {
      return task.ending().value_or(KeeperReport{}).ended_at;
    };
    tasks_.sort([&](const Task& a, const Task& b) { return ended_at(a) < ended_at(b); });
    for (const Task& task : tasks_) outcome_.processes.push_back(task.outcome());
  }

  const Supervision& rules_;
  PhaseOutcome& outcome_;
  std::list<Task> tasks_;
  StallWatch stall_;
  RecordProgress record_;
  int64_t started_;
  double next_heartbeat_check_ = kHeartbeatInterval;
  std::optional<double> stop_at_;
  int stop_level_ = 0;  // 1 after SIGTERM, 2 after SIGKILL
};

}  // namespace

void supervise(const std::vector<TaskSpec>& specs, const Supervision& rules,
               PhaseOutcome& outcome) {
  Supervisor(specs, rules, outcome).run();
}

}  // namespace fp8check
