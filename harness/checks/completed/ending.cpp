#include "harness/checks/completed/ending.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "harness/checks/completed/crash.h"

namespace fp8check {
namespace {

constexpr size_t kSearchedLogBytes = size_t{128} << 10U;
constexpr size_t kShownLogBytes = 4000;
constexpr size_t kShownLogLines = 30;

// Absent where nothing tells; 0 before the first step.
std::optional<int> last_step_of(const PhaseRecord& record, std::optional<int> rank) {
  if (rank && record.ranks.contains(*rank)) {
    const std::vector<int>& steps = record.ranks.at(*rank).steps;
    return steps.empty() ? 0 : steps.back();
  }
  if (rank && !record.ranks.empty()) return 0;
  return record.steps.empty() ? std::nullopt : std::optional(*record.steps.rbegin());
}

std::string progress_text(std::optional<int> last_step) {
  return last_step > 0 ? fmt::format("after step {}", *last_step) : "before its first step";
}

Failure failure_after(const PhaseRecord& record, std::optional<int> rank) {
  Failure failure{.rank = rank};
  if (const std::optional<int> last = last_step_of(record, rank); last > 0) failure.step = *last;
  return failure;
}

std::string status_text(const ProcessOutcome& process) {
  if (process.stopped) return "failed";
  if (process.signal == 0) return fmt::format("exited with status {}", process.exit_code);
  const char* name = sigabbrev_np(process.signal);
  return name != nullptr ? fmt::format("was ended by SIG{}", name)
                         : fmt::format("was ended by signal {}", process.signal);
}

std::optional<Failure> stated_error(const PhaseRecord& record) {
  std::optional<Failure> first;
  for (const auto& [rank, own] : record.ranks) {
    for (const StatedError& error : own.errors) {
      Failure failure = failure_after(record, rank);
      if (error.step) failure.step = error.step;
      if (first && first->step <= failure.step) continue;
      failure.message = error.message;
      failure.signature =
          printable(error.signature.empty() ? without_numbers(split(error.message, '\n')[0])
                                            : error.signature);
      first = failure;
    }
  }
  return first;
}

// An exception ends a process by its exit status or by SIGABRT. Before any other signal, it was
// caught.
std::optional<Crash> crash_of(const ProcessOutcome& process) {
  if (!process.stopped && process.signal != 0 && process.signal != SIGABRT) return std::nullopt;
  return find_crash(read_tail(process.log, kSearchedLogBytes));
}

// A rank whose peer died may be the first to end, so the first with a cause of its own is blamed.
std::optional<Failure> failed_process(const PhaseOutcome& outcome, const PhaseRecord& record) {
  const ProcessOutcome* blamed = nullptr;
  std::optional<Crash> crash;
  for (const bool stopped : {false, true}) {
    for (const ProcessOutcome& process : outcome.processes) {
      if (stopped ? !process.stopped || blamed == nullptr : !process.failed()) continue;
      if (blamed != nullptr && !(crash && crash->secondary)) break;
      std::optional<Crash> own = crash_of(process);
      if (blamed == nullptr || (own ? !own->secondary : !stopped)) {
        blamed = &process;
        crash = std::move(own);
      }
    }
  }
  if (blamed == nullptr) return std::nullopt;

  Failure failure = failure_after(record, blamed->rank || !crash ? blamed->rank : crash->rank);
  const std::string ending =
      fmt::format("{} {} {}", failure.rank ? fmt::format("rank {}", *failure.rank) : "the command",
                  status_text(*blamed), progress_text(failure.step));
  failure.message = crash ? crash->summary + "\n" + ending : ending;
  if (crash && !crash->frame.empty()) failure.message += ", at " + crash->frame;
  failure.signature = crash ? printable(crash->signature) : status_text(*blamed);
  return failure;
}

// "0-2, 5"
std::string rank_ranges(const std::vector<int>& ranks) {
  Strings ranges;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(ranks[first])
                                   : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return join(ranges, ", ");
}

// For a stall or a timeout. The rank that is furthest behind is named.
Failure standstill(const PhaseRecord& record, int ranks) {
  if (record.ranks.empty()) {
    Failure failure = failure_after(record, std::nullopt);
    failure.message = "\nthe run stood " + progress_text(failure.step);
    return failure;
  }
  constexpr int kFinished = INT32_MAX;
  std::map<int, std::vector<int>> by_step;
  for (int rank = 0; rank < std::max(ranks, 1); ++rank) {
    const bool ended = record.ranks.contains(rank) && record.ranks.at(rank).ended;
    by_step[ended ? kFinished : last_step_of(record, rank).value_or(0)].push_back(rank);
  }
  Failure failure = failure_after(record, by_step.begin()->second.front());
  for (const auto& [step, group] : by_step) {
    failure.message +=
        fmt::format("\nrank{} {} {}", group.size() > 1 ? "s" : "", rank_ranges(group),
                    step == kFinished ? "had finished" : "stood " + progress_text(step));
  }
  return failure;
}

Failure cut_short(const PhaseOutcome& outcome, const PhaseRecord& record, int ranks) {
  const bool hung = outcome.ending == Ending::kStalled || outcome.ending == Ending::kTimedOut;
  Failure failure = hung ? standstill(record, ranks) : Failure{};
  failure.signature = outcome.ending == Ending::kStalled ? "stalled"
                      : hung                             ? "timed out"
                             : printable(without_numbers(outcome.detail));
  failure.message =
      (outcome.detail.empty() ? "the run was cut short" : outcome.detail) + failure.message;
  return failure;
}

}  // namespace

std::optional<Failure> failed_ending(const PhaseOutcome& outcome, const PhaseRecord& record,
                                     int ranks) {
  std::optional<Failure> failure = stated_error(record);
  if (!failure && outcome.ending != Ending::kNotStarted) failure = failed_process(outcome, record);
  if (!failure && outcome.ending != Ending::kExited) failure = cut_short(outcome, record, ranks);
  return failure;
}

std::string log_tail_of(const PhaseOutcome& outcome, std::optional<int> rank) {
  if (outcome.processes.empty()) return "";
  auto process = std::find_if(outcome.processes.begin(), outcome.processes.end(),
                              [&](const ProcessOutcome& other) { return other.rank == rank; });
  if (process == outcome.processes.end()) process = outcome.processes.begin();
  const std::string tail = read_tail(process->log, kShownLogBytes);
  Strings lines = split(trim(printable(tail)), '\n');
  if (tail.size() == kShownLogBytes && lines.size() > 1) lines.erase(lines.begin());
  if (lines.size() > kShownLogLines) lines.erase(lines.begin(), lines.end() - kShownLogLines);
  return join(lines, "\n");
}

}  // namespace fp8check
