#include "harness/run/live_results.h"

#include <algorithm>

#include "harness/report/reports.h"
#include "harness/run/case_results.h"
#include "harness/run/scrub.h"

namespace fp8check {

LiveResults::LiveResults(const Plan& plan, const RunOptions& options, const Host& host,
                         const Secrets& secrets, Progress& progress, Results results)
    : plan_(plan),
      out_(std::filesystem::absolute(options.out)),
      secrets_(secrets),
      progress_(progress),
      results_(std::move(results)),
      first_case_(results_.cases.size()) {
  EntryWriter writer(options, host, results_.labels);
  for (const PlannedCase& planned : plan.cases) {
    CaseResult& entry = results_.cases.emplace_back(writer.entry(
        planned.subject, planned.device_choice.device, planned.device_choice.transport));
    if (const CaseFile& file = *planned.subject.file; !results_.files.contains(entry.file))
      results_.files[entry.file] = describe_file(file);
    entry.reason = planned.unsupported;
    if (!planned.unsupported.empty()) entry.outcome = Outcome::kUnsupported;
    if (planned.baseline) entry.baseline = planned.baseline->spec.id;
    describe_comparisons(planned, entry);
    if (planned.own.spec.golden_folder)
      entry.golden_folder = display_path(*planned.own.spec.golden_folder);
  }
  for (size_t run = 0; run < plan.runs.size(); ++run) {
    const PlannedRun& planned = plan.runs[run];
    if (planned.is_case) continue;
    supports_[run] = results_.support.size();
    results_.support.push_back(
        writer.entry(planned.subject, planned.spec.device, planned.spec.transport));
    results_.support.back().id = planned.spec.id;
  }
  scrub_origin(results_.origin, secrets_);
  for (auto* entries : {&results_.cases, &results_.support}) {
    for (CaseResult& entry : *entries) scrub_entry(entry, secrets_);
  }
  write_results(results_, out_);
  write_report_files(results_, out_);
  const auto is_certain = [](const PlannedRun& run) { return run.spec.perturb == 0; };
  progress_.begin(results_, std::ranges::count_if(plan.runs, is_certain));
}

double LiveResults::elapsed() const {
  return std::chrono::duration<double>(Clock::now() - started_).count();
}

std::string LiveResults::id_of(size_t run) const {
  return secrets_.scrub(plan_.runs[run].spec.id, Medium::kNames);
}

void LiveResults::run_started(size_t run) {
  const std::lock_guard lock(mutex_);
  progress_.run_started(id_of(run));
}

void LiveResults::run_finished(size_t run, const FinishedRun& finished) {
  const std::lock_guard lock(mutex_);
  for (const std::string& fault : finished.outcome.retries) {
    progress_.notice(id_of(run) + " was launched again: " + fault);
  }
  progress_.run_finished(id_of(run), finished.outcome.seconds);
  if (const auto support = supports_.find(run); support != supports_.end()) {
    CaseResult& entry = results_.support[support->second];
    settle(entry, plan_.runs[run].subject, finished, finished.own, out_);
    // It met only the checks that need no other run, so an expected failure may lie elsewhere.
    if (entry.outcome == Outcome::kXpass)
      std::tie(entry.outcome, entry.reason) = std::pair(Outcome::kPass, "");
    scrub_entry(entry, secrets_);
    unsaved_ = true;
  }
}

void LiveResults::case_judged(Judgement judgement) {
  const std::lock_guard lock(mutex_);
  CaseResult& entry = results_.cases[first_case_ + judgement.index];
  settle(entry, plan_.cases[judgement.index].subject, judgement.finished,
         std::move(judgement.verdict), out_);
  entry.golden = judgement.golden;
  scrub_entry(entry, secrets_);
  progress_.case_judged(entry);
  unsaved_ = true;
}

void LiveResults::measuring_noise(size_t runs) {
  const std::lock_guard lock(mutex_);
  progress_.measuring_noise(runs);
}

void LiveResults::notice(const std::string& text) {
  const std::lock_guard lock(mutex_);
  progress_.notice(text);
}

void LiveResults::tick() {
  constexpr std::chrono::milliseconds kShortestPause(200);
  constexpr int kPausePerSave = 20;  // so that saving takes at most a twentieth of the time
  const std::lock_guard lock(mutex_);
  progress_.tick();
  const Clock::time_point before = Clock::now();
  if (!unsaved_ || before < next_save_) return;
  results_.seconds = elapsed();
  write_results(results_, out_);
  unsaved_ = false;
  next_save_ =
      before + std::max<Clock::duration>(kShortestPause, (Clock::now() - before) * kPausePerSave);
}

Results LiveResults::finish(bool interrupted) {
  progress_.end();
  for (CaseResult& entry : results_.cases) {
    if (entry.outcome == Outcome::kNotRun) entry.reason = "the run was interrupted";
  }
  std::erase_if(results_.support,
                [](const CaseResult& entry) { return entry.outcome == Outcome::kNotRun; });
  results_.interrupted = interrupted && results_.count(Outcome::kNotRun) > 0;
  results_.complete = !results_.interrupted;
  results_.seconds = elapsed();
  write_results(results_, out_);
  write_report_files(results_, out_);
  return std::move(results_);
}

}  // namespace fp8check
