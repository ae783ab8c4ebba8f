// `completed`: every rank exited 0, every step is there and finite, and each record has its end.
// Only failures for a non-finite value have a role.
#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/check.h"
#include "harness/checks/completed/ending.h"
#include "harness/checks/completed/finite.h"
#include "harness/record/reader.h"

namespace fp8check {
namespace {

// The steps that a phase must report: the multiples of `every` from `first` to `last`.
struct StepRange {
  int first = 1;
  int last = 1;
  int every = 1;

  int64_t from(int64_t step) const { return (step + every - 1) / every * every; }
};

StepRange expected_steps(const PhaseSpec& phase, const PhaseRecord& record, int previous_last) {
  StepRange range{phase.first_step > 0 ? phase.first_step : previous_last + 1, phase.last_step};
  // A phase that repeats steps, and does not say which, may begin at any but the first.
  const bool repeats = range.last > 0 && previous_last >= range.last;
  if (phase.first_step == 0 && (previous_last == 0 || repeats)) {
    range.first = std::max(record.steps.empty() ? 1 : *record.steps.begin(), repeats ? 2 : 1);
  }
  if (range.last == 0) {
    range.last = std::max(range.first, record.steps.empty() ? 0 : *record.steps.rbegin());
  }
  return range;
}

std::optional<Failure> step_outside(int step, const StepRange& range) {
  if (step >= range.first && step <= range.last) return std::nullopt;
  Failure failure{.step = step, .signature = "a step outside the phase"};
  failure.message = fmt::format("step {} was reported, but this launch has steps {} to {}", step,
                                range.first, range.last);
  if (step < range.first) {
    failure.message += range.first > 1 ? "\nthe run started again instead of resuming"
                                       : "\nsteps count from 1: set the reader's `step_offset`";
  }
  return failure;
}

Failure step_missing(int64_t step, const std::string& what) {
  return {.step = static_cast<int>(step),
          .message = fmt::format("step {} has no {}, though the trainer exited with 0", step, what),
          .signature = "a step has no " + what};
}

std::optional<Failure> flaw_of_rank(const RankRecord& own, const StepRange& range) {
  if (!own.damage.empty()) return Failure{.message = own.damage, .signature = "a damaged record"};
  int next = range.first;
  for (const int step : own.steps) {
    if (auto outside = step_outside(step, range)) return outside;
    if (step > next) return step_missing(next, "line");
    if (step < next) {
      return Failure{.step = step,
                     .message = fmt::format("step {} is reported again after {}", step, next - 1),
                     .signature = "a step is repeated"};
    }
    ++next;
  }
  if (next <= range.last) return step_missing(next, "line");
  if (own.ended) return std::nullopt;
  return Failure{.step = range.last,
                 .message = "the record has no `end` line, though the trainer exited with 0",
                 .signature = "no end line"};
}

std::optional<Failure> flaw_of_ranks(const PhaseRecord& record, int ranks, const StepRange& range) {
  std::optional<Failure> first;
  for (int rank = 0; rank < ranks; ++rank) {
    std::optional<Failure> flaw =
        Failure{.message = fmt::format(
                    "the trainer wrote no rank-{}.jsonl into $FP8CHECK_OUT\nwrite a record "
                    "on every rank, or set `probe` or `metrics` in the manifest",
                    rank),
                .signature = "no record"};
    if (record.ranks.contains(rank)) flaw = flaw_of_rank(record.ranks.at(rank), range);
    if (flaw) flaw->rank = rank;
    if (flaw && (!first || flaw->step < first->step)) first = flaw;
  }
  if (const auto extra = record.ranks.lower_bound(ranks); !first && extra != record.ranks.end()) {
    return Failure{.rank = extra->first,
                   .message = fmt::format("rank {} wrote a record, but the case has {}\nstate "
                                          "`ranks` in the manifest",
                                          extra->first, counted(ranks, "rank")),
                   .signature = "too many ranks"};
  }
  return first;
}

// A record need not use our names, but then it must report something else at every step.
std::string metric_of_every_step(const Reader& reader, const Record& record) {
  if (!reader.reads_record() || record.metrics.contains("loss") || record.metrics.empty())
    return reader.pace;
  const auto sparser = [](const auto& a, const auto& b) {
    return a.second.size() < b.second.size();
  };
  return std::max_element(record.metrics.begin(), record.metrics.end(), sparser)->first;
}

std::optional<Failure> flaw_of_metrics(const PhaseRecord& record, const std::string& name,
                                       const StepRange& range) {
  if (!record.damage.empty()) return Failure{.message = record.damage, .signature = "no metrics"};
  for (const int step : record.steps) {
    if (auto outside = step_outside(step, range)) return outside;
  }
  for (int64_t step = range.from(range.first); step <= range.last; step += range.every) {
    if (record.skipped.contains(static_cast<int>(step))) continue;
    const auto readings = record.metrics.find(name);
    if (readings == record.metrics.end() || !readings->second.contains(static_cast<int>(step))) {
      return step_missing(step, name);
    }
  }
  return std::nullopt;
}

// Loss scaling skips steps until its scale fits, and then trains.
std::optional<Failure> flaw_of_scaling(const Record& record) {
  std::set<int> steps;
  for (const PhaseRecord& phase : record.phases)
    steps.insert(phase.steps.begin(), phase.steps.end());
  if (record.skipped.empty() || record.skipped != steps) return std::nullopt;
  return Failure{.step = *steps.begin(),
                 .message =
                     "loss scaling skipped every step, so nothing was trained\nlower the "
                     "initial loss scale, or run more steps",
                 .signature = "every step was skipped"};
}

// At a skipped step, what is measured on the gradients need not be finite.
Metrics less_overflows(Metrics metrics, const std::set<int>& skipped) {
  for (auto& [name, readings] : metrics) {
    if (name.find("grad") == std::string::npos) continue;
    for (const int step : skipped) readings.erase(step);
  }
  return metrics;
}

std::optional<Failure> first_flaw(const CheckInput& input) {
  const Reader reader(input.spec.metrics, input.spec.manifest);
  const size_t launched = std::min(input.record.phases.size(), input.spec.phases.size());
  int previous_last = 0;
  for (size_t index = 0; index < launched; ++index) {
    const PhaseSpec& phase = input.spec.phases[index];
    const PhaseRecord& record = input.record.phases[index];
    StepRange range = expected_steps(phase, record, previous_last);
    range.every = reader.every;
    previous_last = range.last;
    std::optional<Failure> flaw;
    if (reader.reads_record()) flaw = flaw_of_ranks(record, phase.ranks, range);
    if (!flaw) flaw = flaw_of_metrics(record, metric_of_every_step(reader, input.record), range);
    // Without a stated last step, a log that is cut short looks whole.
    const bool whole = !flaw && (reader.reads_record() || phase.last_step > 0);
    if (auto ending = failed_ending(input.outcome.phases[index], record, phase.ranks, whole))
      flaw = std::move(ending);
    if (!flaw) continue;
    flaw->log_tail = log_tail_of(input.outcome.phases[index], flaw->rank);
    if (input.spec.phases.size() > 1)
      flaw->message += fmt::format("\nin the phase `{}`", phase.name);
    return flaw;
  }
  if (launched > 0 && launched == input.spec.phases.size()) return flaw_of_scaling(input.record);
  return Failure{.message = "not every phase was launched", .signature = "a phase is missing"};
}

}  // namespace

CheckSummary check_completed(const CheckInput& input) {
  const Record& record = input.record;
  for (const PhaseRecord& phase : record.phases) {
    for (const auto& [rank, own] : phase.ranks) {
      if (own.unsupported.empty()) continue;
      input.verdict.unsupported = printable(own.unsupported);
      input.findings.add(
          {.rank = rank, .message = "the trainer cannot run this: " + own.unsupported});
      return {};
    }
  }
  if (std::optional<Failure> flaw = first_flaw(input)) {
    input.findings.add(std::move(*flaw));
    return {};
  }
  const char* if_nan = record.from_reader ? ", or its field is missing from the line" : "";
  for (const PhaseRecord& phase : record.phases) {
    require_finite(less_overflows(phase.metrics, phase.skipped), "", if_nan, input.findings);
    require_finite(phase.evaluations, "evaluation ", if_nan, input.findings);
  }
  for (const auto& [key, tensor] : record.tensors) {
    if (!record.excuses_non_finite(key, tensor)) require_finite(key, tensor, input.findings);
  }
  return {};
}

}  // namespace fp8check
