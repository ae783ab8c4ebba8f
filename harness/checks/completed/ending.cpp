#include "harness/checks/completed/ending.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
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

struct Culprit {
  const ProcessOutcome* process = nullptr;  // null if none failed
  std::optional<Crash> crash;
};

// A rank that only lost its connection may be the first to end, so the first with a cause of its
// own is taken.
Culprit culprit_of(const PhaseOutcome& outcome) {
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
  return {blamed, crash};
}

// By SIGABRT with no exception, as a thread of a live process group ends a process that exits.
bool only_aborted(const Culprit& culprit) {
  const std::optional<Crash>& crash = culprit.crash;
  const bool launcher_saw_it = crash && (crash->summary.ends_with("exit code -6") ||
                                         crash->summary.starts_with("srun says: Aborted"));
  const ProcessOutcome& process = *culprit.process;
  return launcher_saw_it || ((process.signal == SIGABRT || process.exit_code == 128 + SIGABRT) &&
                             (!crash || crash->secondary));
}

std::optional<Failure> failed_process(const PhaseOutcome& outcome, const PhaseRecord& record,
                                      bool whole) {
  const Culprit culprit = culprit_of(outcome);
  const auto& [blamed, crash] = culprit;
  if (blamed == nullptr) return std::nullopt;

  Failure failure = failure_after(record, blamed->rank || !crash ? blamed->rank : crash->rank);
  const std::string ending =
      fmt::format("{} {} {}", failure.rank ? fmt::format("rank {}", *failure.rank) : "the command",
                  status_text(*blamed), progress_text(failure.step));
  failure.message = crash ? crash->summary + "\n" + ending : ending;
  if (crash && !crash->frame.empty()) failure.message += ", at " + crash->frame;
  failure.signature = crash ? printable(crash->signature) : status_text(*blamed);
  if (whole && only_aborted(culprit)) {
    failure.message = fmt::format(
        "the trainer aborted at exit, after every step: a script that never destroys its process "
        "group does that now and then\n{}\nend the script with "
        "torch.distributed.destroy_process_group()",
        ending);
    failure.signature = "aborted at exit";
    failure.outside = "exit";
  }
  return failure;
}

struct MachineLimit {
  int error;
  const char* what;
  const char* remedy;
  bool binds_trainers;  // a trainer that meets it did not bring it about through an option
};

constexpr std::array kMachineLimits{
    MachineLimit{EMFILE, "open files",
                 "raise the hard limit (`ulimit -Hn`), or use fewer ranks or --jobs", true},
    MachineLimit{ENFILE, "open files", "raise fs.file-max, or use fewer ranks or --jobs", true},
    MachineLimit{ENOSPC, "disk space", "free some, also in /dev/shm, or give --out another disk",
                 true},
    MachineLimit{EDQUOT, "disk quota", "free some, or give --out another disk", true},
    MachineLimit{EFBIG, "file size", "raise `ulimit -f`", true},
    MachineLimit{EAGAIN, "processes", "raise `ulimit -u`, or use fewer ranks or --jobs", false},
    MachineLimit{ENOMEM, "memory", "use fewer ranks or --jobs", false},
};

void name_machine_limit(Failure& failure, const PhaseOutcome& outcome) {
  const std::string cause = split(failure.message, '\n').front();
  for (const MachineLimit& limit : kMachineLimits) {
    const bool said = cause.find(std::generic_category().message(limit.error)) != cause.npos;
    if (outcome.error != limit.error && !(limit.binds_trainers && said)) continue;
    failure.signature = fmt::format("this machine's limit on {} was reached", limit.what);
    failure.message = fmt::format("{}\n{}\n{}", failure.signature, failure.message, limit.remedy);
    failure.outside = "machine";
    return;
  }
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
  if (hung) {
    failure.message += fmt::format("\nif that was only a pause, raise `{}` in the case file",
                                   outcome.ending == Ending::kStalled ? "stall" : "timeout");
  }
  return failure;
}

}  // namespace

std::optional<Failure> failed_ending(const PhaseOutcome& outcome, const PhaseRecord& record,
                                     int ranks, bool whole) {
  std::optional<Failure> failure = stated_error(record);
  if (!failure && outcome.ending != Ending::kNotStarted)
    failure = failed_process(outcome, record, whole && outcome.ending == Ending::kExited);
  if (!failure && outcome.ending != Ending::kExited) failure = cut_short(outcome, record, ranks);
  if (failure) name_machine_limit(*failure, outcome);
  return failure;
}

bool lost_its_port(const PhaseOutcome& outcome) {
  const auto says_so = [](const ProcessOutcome& process, const std::optional<Crash>& crash) {
    // A program that is not Python may say it in any form, but then it says it last.
    const std::string cause = lower(
        crash ? crash->summary : split(trim(read_tail(process.log, kShownLogBytes)), '\n').back());
    return (crash || process.signal == 0) && (cause.find("address already in use") != cause.npos ||
                                              cause.find("eaddrinuse") != cause.npos);
  };
  bool lost = false;
  for (const ProcessOutcome& process : outcome.processes) {
    if (!process.failed()) continue;
    const std::optional<Crash> crash = crash_of(process);
    if (crash && crash->secondary) continue;
    if (!says_so(process, crash)) return false;
    lost = true;
  }
  return lost;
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
