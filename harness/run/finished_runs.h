// Holds finished runs until every case that needs them is judged.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "harness/checks/judge.h"
#include "harness/run/run.h"

namespace fp8check {

struct Judgement {
  size_t index = 0;  // in Plan::cases
  FinishedRun finished;
  Verdict verdict;
  std::string golden;  // the candidate that it left, below `candidates/`
};

// May be used from several threads; checks run outside its lock.
class FinishedRuns {
 public:
  FinishedRuns(const Plan& plan, const RunOptions& options, Json provenance);

  // Takes a finished run, and judges the cases for which it was the last one missing.
  void add(size_t run, FinishedRun finished, const std::function<void(Judgement)>& on_judged);
  // Once all runs so far have been added: the noise runs that cases have asked for since.
  std::vector<size_t> take_wanted_runs();
  // As planned, but a noise run captures only the steps that its band is measured at.
  RunSpec spec_to_launch(size_t run) const;

 private:
  // Which runs a case has asked for, beyond its own. Each round has those before it.
  enum class Round { kFirst, kFirstNoise, kNoise, kRedraws };

  struct Entry {
    std::unique_ptr<FinishedRun> finished;
    std::vector<size_t> cases;  // that need it
    size_t unjudged = 0;
    bool keep_files = false;
    std::optional<int> last_capture;
    // Of the last run that a band of noise is measured from:
    std::once_flag measured;
    std::shared_ptr<const NoiseBand> band;
  };

  // Absent if that takes noise runs that have not been made.
  std::optional<Judgement> judge_case(size_t index);
  // The runs that this round adds.
  static std::vector<size_t> runs_of(Round round, const PlannedCase& planned);
  void await_next_round(size_t index);
  Round round_of(size_t index);
  std::vector<Redraw> redraws_of(const PlannedCase& planned) const;
  FinishedRun run_for(const RunUse& use) const;
  const NoiseBand* band_for(const std::vector<size_t>& noise, bool are_more_to_come,
                            const FinishedRun& baseline);
  std::string leave_candidate(const FinishedRun& finished, const ReferenceRuns& references,
                              Verdict& verdict);
  void release(size_t index, bool passed);

  const Plan& plan_;
  const RunOptions& options_;
  Json provenance_;
  std::mutex mutex_;
  std::vector<Entry> entries_;   // by run
  std::vector<size_t> missing_;  // by case: runs that have not finished
  std::vector<Round> rounds_;    // by case
  std::set<size_t> wanted_;      // runs
  int64_t kept_bytes_ = 0;
};

}  // namespace fp8check
