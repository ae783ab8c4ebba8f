// The results of a run in progress, on the screen and on disk.
#pragma once

#include <chrono>
#include <mutex>
#include <vector>

#include "harness/run/finished_runs.h"

namespace fp8check {

// May be used from several threads.
class LiveResults {
 public:
  // Writes the first results.json and reports, in which every case of the plan is `not-run`.
  LiveResults(const Plan& plan, const RunOptions& options, const Host& host, const Secrets& secrets,
              Progress& progress, Results results);

  void run_started(size_t run);
  void run_finished(size_t run, const FinishedRun& finished);
  void case_judged(Judgement judgement);
  void measuring_noise(size_t runs);
  void notice(const std::string& text);
  // Redraws, and saves the results if they changed and the last save is long enough ago.
  void tick();
  Results finish(bool interrupted);

 private:
  using Clock = std::chrono::steady_clock;

  double elapsed() const;
  std::string id_of(size_t run) const;

  const Plan& plan_;
  Path out_;
  const Secrets& secrets_;
  Progress& progress_;
  std::mutex mutex_;
  Results results_;
  size_t first_case_;                  // after those that were carried over
  std::map<size_t, size_t> supports_;  // from a run to its place in Results::support
  bool unsaved_ = false;
  Clock::time_point started_ = Clock::now();
  Clock::time_point next_save_ = started_;
};

}  // namespace fp8check
