#include "harness/launch/supervise.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <system_error>

namespace fp8check {
namespace {

constexpr int kPollMs = 50;
constexpr double kHeartbeatInterval = 0.25;
// The rank at fault may still be writing its traceback when another dies of the lost connection.
constexpr double kGraceAfterFailure = 1;
constexpr double kGraceBeforeKill = 3;

// Follows the ranks' records as they grow, without parsing them.
class RecordWatch {
 public:
  void look(const Path& out) {
    constexpr size_t kSearched = 1 << 20;
    std::error_code gone;
    for (const auto& entry : std::filesystem::directory_iterator(out, gone)) {
      const std::string name = entry.path().filename().string();
      if (!name.starts_with("rank-") || !name.ends_with(".jsonl")) continue;
      const uintmax_t size = entry.file_size(gone);
      if (gone || size <= sizes_[name]) continue;
      const uintmax_t added = size - std::exchange(sizes_[name], size);
      bytes_ += added;
      constexpr size_t kOverlap = 64;  // a line may have been seen in part
      std::string news = read_tail(entry.path(), std::min(added + kOverlap, kSearched));
      std::erase(news, ' ');
      trained_ = trained_ || news.find(R"("type":"step")") != news.npos;
      if (news.find(R"("type":"end")") != news.npos) ended_.insert(name);
    }
  }

  Heartbeats beats(int ranks) const {
    return {.record = bytes_, .trained = trained_, .finished = std::ssize(ended_) >= ranks};
  }
  bool has_ended(int rank) const { return ended_.contains(fmt::format("rank-{}.jsonl", rank)); }

 private:
  std::map<std::string, uintmax_t> sizes_;
  std::set<std::string> ended_;
  uint64_t bytes_ = 0;
  bool trained_ = false;
};

class Supervisor {
 public:
  Supervisor(const std::vector<TaskSpec>& specs, const Supervision& rules, PhaseOutcome& outcome)
      : rules_(rules),
        outcome_(outcome),
        stall_(rules.stall, rules.timeout, rules.writes_record),
        started_(monotonic_now()) {
    for (const TaskSpec& spec : specs) {
      tasks_.emplace_back(spec, rules.fork_server, rules.workers, *outcome.secrets);
    }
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

  void end(Ending ending, std::string detail, int error = 0) {
    if (outcome_.ending != Ending::kExited) return;
    outcome_.ending = ending;
    outcome_.detail = std::move(detail);
    outcome_.error = error;
    stop_at_ = elapsed();
  }

  void note_launch_problems(const Task& task) {
    if (const auto& ending = task.ending(); ending && ending->start_error != 0) {
      const ProcessSpec& process = task.spec().process;
      end(Ending::kNotStarted,
          fmt::format("`{}` could not be started in {}: {}", process.arguments.front(),
                      process.cwd.string(), std::generic_category().message(ending->start_error)),
          ending->start_error);
    }
    if (const int error = task.log().error(); error != 0) {
      end(Ending::kOutputLost,
          fmt::format("the log {} could not be written: {}", task.spec().log.string(),
                      std::generic_category().message(error)),
          error);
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
    if (rules_.writes_record) records_.look(outcome_.out);
    Heartbeats beats = records_.beats(rules_.ranks);
    for (const Task& task : tasks_) {
      beats.output += task.log().appended();
      const std::optional<int> rank = task.spec().rank;
      if (rank && task.ending() && !records_.has_ended(*rank)) beats.abandoned = true;
    }
    return stall_.observe(beats, elapsed());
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
  RecordWatch records_;
  int64_t started_;
  double next_heartbeat_check_ = kHeartbeatInterval;
  std::optional<double> stop_at_;
  int stop_level_ = 0;  // 1 after SIGTERM, 2 after SIGKILL
};

}  // namespace

std::optional<double> StallWatch::observe(const Heartbeats& beats, double now) {
  // Nothing that we can see tells a checkpoint or a compile from a hang, so the default is long.
  constexpr double kShortestStall = 300;
  constexpr double kSlowdownAllowed = 10;
  constexpr double kWaitForTheGone = 30;
  const uint64_t progress = beats.record + (stated_ && writes_record_ ? 0 : beats.output);
  const double silence = now - last_beat_;
  if (progress != progress_) {
    progress_ = progress;
    last_beat_ = now;
    longest_silence_ = std::max(longest_silence_, silence);
    return std::nullopt;
  }
  // Output does not say whether training has begun, so only a stated limit applies to it.
  const bool armed = !beats.finished && (stated_ ? *stated_ > 0 && progress > 0 : beats.trained);
  const double limit = stated_.value_or(
      beats.abandoned
          ? kWaitForTheGone
          : std::max({kShortestStall, timeout_ / 2, kSlowdownAllowed * longest_silence_}));
  return armed && silence > limit ? std::optional(silence) : std::nullopt;
}

void supervise(const std::vector<TaskSpec>& specs, const Supervision& rules,
               PhaseOutcome& outcome) {
  Supervisor(specs, rules, outcome).run();
}

}  // namespace fp8check
