#include "harness/run/finished_runs.h"

#include <algorithm>
#include <utility>

#include "harness/checks/golden/golden_file.h"
#include "harness/checks/golden/golden_update.h"
#include "harness/checks/repeat.h"

namespace fp8check {
namespace {

// Tensors and checkpoints: all but the logs, configs and record lines.
std::vector<Path> bulky_files(const RunOutcome& outcome, int64_t& bytes) {
  std::vector<Path> files;
  std::error_code gone;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(outcome.folder, gone)) {
    const bool in_scratch = *entry.path().lexically_relative(outcome.folder).begin() == "scratch";
    if (!entry.is_regular_file(gone) || !(in_scratch || entry.path().extension() == ".safetensors"))
      continue;
    bytes += static_cast<int64_t>(entry.file_size(gone));
    files.push_back(entry.path());
  }
  return files;
}

bool is_sound(const FinishedRun& finished) {
  return finished.own.passed() && finished.own.unsupported.empty();
}

bool is_golden_check(const CheckResult& result) {
  return traits_of(result.check).reference == Reference::kGolden;
}

bool fails_a_comparison(const Verdict& verdict) {
  return std::ranges::any_of(verdict.checks, [](const CheckResult& check) {
    return check.status == Status::kFail && traits_of(check.check).compares();
  });
}

// Whether no stored golden holds the run as closely as a new one would.
bool lacks_golden(const FinishedRun& finished, const Verdict& verdict) {
  const auto check = std::ranges::find_if(verdict.checks, is_golden_check);
  return finished.spec.golden_folder && check != verdict.checks.end() &&
         verdict.unsupported.empty() &&
         (check->status != Status::kPass || check->basis == "band only");
}

}  // namespace

FinishedRuns::FinishedRuns(const Plan& plan, const RunOptions& options, Json provenance)
    : plan_(plan),
      options_(options),
      provenance_(std::move(provenance)),
      entries_(plan.runs.size()),
      rounds_(plan.cases.size()) {
  for (size_t index = 0; index < plan.cases.size(); ++index) {
    const std::vector<size_t> runs = plan.cases[index].runs();
    missing_.push_back(runs.size());
    for (const size_t run : runs) {
      entries_[run].cases.push_back(index);
      ++entries_[run].unjudged;
    }
  }
}

void FinishedRuns::add(size_t run, FinishedRun finished,
                       const std::function<void(Judgement)>& on_judged) {
  std::vector<size_t> ready;
  {
    const std::lock_guard lock(mutex_);
    entries_[run].finished = std::make_unique<FinishedRun>(std::move(finished));
    for (const size_t index : entries_[run].cases) {
      if (--missing_[index] == 0) ready.push_back(index);
    }
  }
  for (const size_t index : ready) {
    std::optional<Judgement> judgement = judge_case(index);
    if (!judgement) {
      await_next_round(index);
      continue;
    }
    const bool passed = judgement->verdict.passed();
    on_judged(*std::move(judgement));
    release(index, passed);
  }
}

// A case that is well within the noise of one run is spared the other three.
std::vector<size_t> FinishedRuns::runs_of(Round round, const PlannedCase& planned) {
  switch (round) {
    case Round::kFirst:
      return planned.runs();
    case Round::kFirstNoise:
      return {planned.noise.front()};
    case Round::kNoise:
      return {planned.noise.begin() + 1, planned.noise.end()};
    case Round::kRedraws:
      break;
  }
  return planned.redraws;
}

void FinishedRuns::await_next_round(size_t index) {
  const std::lock_guard lock(mutex_);
  const PlannedCase& planned = plan_.cases[index];
  const Round round = rounds_[index] = static_cast<Round>(static_cast<int>(rounds_[index]) + 1);
  const FinishedRun& plain = *entries_[planned.baseline.value_or(planned.own).run].finished;
  for (const size_t run : runs_of(round, planned)) {
    if (round != Round::kRedraws) entries_[run].last_capture = plain.record->first_update();
    wanted_.insert(run);
    entries_[run].cases.push_back(index);
    ++entries_[run].unjudged;
    ++missing_[index];
  }
}

FinishedRuns::Round FinishedRuns::round_of(size_t index) {
  const std::lock_guard lock(mutex_);
  return rounds_[index];
}

std::vector<size_t> FinishedRuns::take_wanted_runs() {
  const std::lock_guard lock(mutex_);
  const std::set<size_t> runs = std::exchange(wanted_, {});
  return {runs.begin(), runs.end()};
}

RunSpec FinishedRuns::spec_to_launch(size_t run) const {
  RunSpec spec = plan_.runs[run].spec;
  // A later phase is checked against what the one before it has captured.
  if (const std::optional<int> last = entries_[run].last_capture; last && spec.phases.size() == 1)
    std::erase_if(spec.capture, [&](int step) { return step > *last; });
  return spec;
}

// None if one of them failed: the first verdict then stands.
std::vector<Redraw> FinishedRuns::redraws_of(const PlannedCase& planned) const {
  std::vector<Redraw> redraws;
  for (size_t at = 0; at < planned.redraws.size(); ++at) {
    const FinishedRun& ours = *entries_[planned.redraws[at]].finished;
    const FinishedRun& theirs =
        ours.routed_baseline ? *ours.routed_baseline : *entries_[planned.noise[at]].finished;
    if (!is_sound(ours) || !is_sound(theirs)) return {};
    redraws.push_back({ours.record.get(), theirs.record.get()});
  }
  return redraws;
}

FinishedRun FinishedRuns::run_for(const RunUse& use) const {
  FinishedRun finished = *entries_[use.run].finished;
  finished.spec = use.spec;
  return finished;
}

const NoiseBand* FinishedRuns::band_for(const std::vector<size_t>& noise, bool are_more_to_come,
                                        const FinishedRun& baseline) {
  Entry& last = entries_[noise.back()];
  std::call_once(last.measured, [&] {
    std::vector<const FinishedRun*> perturbed;
    perturbed.reserve(noise.size());
    for (const size_t run : noise) perturbed.push_back(entries_[run].finished.get());
    last.band = measure_noise(baseline, perturbed, are_more_to_come);
  });
  return last.band.get();
}

std::optional<Judgement> FinishedRuns::judge_case(size_t index) {
  const PlannedCase& planned = plan_.cases[index];
  Judgement judgement{index, run_for(planned.own)};
  std::optional<FinishedRun> baseline;
  std::optional<FinishedRun> twin;
  std::optional<FinishedRun> evaluator;
  ReferenceRuns references{.core = judgement.finished.core.get(),
                           .routed_baseline = judgement.finished.routed_baseline.get()};
  if (planned.evaluator) references.evaluator = &evaluator.emplace(run_for(*planned.evaluator));
  if (planned.baseline) references.baseline = &baseline.emplace(run_for(*planned.baseline));
  if (planned.twin) references.twin = &twin.emplace(run_for(*planned.twin));

  const FinishedRun& plain = baseline ? *baseline : judgement.finished;
  const Round round = round_of(index);
  const bool is_measured = round != Round::kFirst;
  if (round == Round::kRedraws) references.redraws = redraws_of(planned);
  if (is_measured) {
    const bool has_one = round == Round::kFirstNoise;
    const std::vector<size_t> noise = has_one ? runs_of(round, planned) : planned.noise;
    const auto broken =
        std::ranges::find_if(noise, [&](size_t run) { return !is_sound(*entries_[run].finished); });
    if (broken == noise.end()) {
      references.band = band_for(noise, has_one, plain);
    } else {  // it blocks the comparison just as a failed baseline does
      references.baseline = entries_[*broken].finished.get();
    }
  }
  judgement.verdict = judge(judgement.finished, references);
  std::vector<const FinishedRun*> repeats;
  for (const size_t run : planned.repeats) repeats.push_back(entries_[run].finished.get());
  if (!repeats.empty())
    judgement.verdict.checks.push_back(check_repeats(judgement.finished, repeats));
  const bool could_measure = round < Round::kNoise && !planned.noise.empty() && is_sound(plain) &&
                             (!is_measured || references.band != nullptr);
  const bool wants_noise =
      is_measured ? fails_a_comparison(judgement.verdict) : judgement.verdict.wants_noise;
  // A golden keeps its band, for other machines.
  const bool makes_golden = could_measure && lacks_golden(judgement.finished, judgement.verdict) &&
                            golden_candidate(judgement.finished, references, judgement.verdict, {});
  if (makes_golden || (could_measure && wants_noise)) return std::nullopt;
  if (round == Round::kNoise && judgement.verdict.wants_redraws) return std::nullopt;
  judgement.golden = leave_candidate(judgement.finished, references, judgement.verdict);
  return judgement;
}

std::string FinishedRuns::leave_candidate(const FinishedRun& finished,
                                          const ReferenceRuns& references, Verdict& verdict) {
  if (!lacks_golden(finished, verdict)) return "";
  const auto candidate = golden_candidate(finished, references, verdict, provenance_);
  if (!candidate) return "";
  if (const Path path = options_.out / "candidates" / candidate->path;
      !std::filesystem::exists(path)) {
    write_json(path, candidate->content);
  }
  const bool is_new =
      !std::filesystem::exists(golden_place(*finished.spec.golden_folder, candidate->path));
  if (options_.goldens == GoldenMode::kAccept ||
      (options_.goldens == GoldenMode::kRecord && is_new)) {
    const auto check = std::ranges::find_if(verdict.checks, is_golden_check);
    *check = {.check = check->check, .note = "this run makes the golden"};
  }
  return candidate->path.string();
}

void FinishedRuns::release(size_t index, bool passed) {
  const PlannedCase& planned = plan_.cases[index];
  std::vector<size_t> runs;
  for (const Round round : {Round::kFirst, Round::kFirstNoise, Round::kNoise, Round::kRedraws}) {
    if (round <= round_of(index))
      std::ranges::copy(runs_of(round, planned), std::back_inserter(runs));
  }
  for (const size_t run : runs) {
    Entry& entry = entries_[run];
    std::unique_lock lock(mutex_);
    entry.keep_files = entry.keep_files || !passed;
    if (--entry.unjudged > 0) continue;
    lock.unlock();
    const RunOutcome outcome = std::move(entry.finished->outcome);
    entry.finished.reset();
    entry.band.reset();
    if (entry.keep_files) continue;
    int64_t bytes = 0;
    const std::vector<Path> files = bulky_files(outcome, bytes);
    lock.lock();
    const bool fits = kept_bytes_ + bytes <= options_.kept_bytes;
    if (fits) kept_bytes_ += bytes;
    lock.unlock();
    std::error_code ignored;
    for (size_t i = 0; !fits && i < files.size(); ++i) std::filesystem::remove(files[i], ignored);
  }
}

}  // namespace fp8check
