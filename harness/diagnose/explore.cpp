#include "harness/diagnose/explore.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/secrets.h"
#include "harness/diagnose/shrink.h"
#include "harness/report/blame/symptom.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

constexpr int64_t kBatchOfEachCore = 6;

struct OutOfTime {};

// Where no trigger is known, only the symptom can tell two failures of one check apart.
bool is_alike(const Finding& known, const Case& subject, const CaseResult& result) {
  if (known.drawn.file != subject.file || is_blocked(known.result) != is_blocked(result) ||
      (!is_blocked(result) && recurrence_of(known.result, result) != Recurrence::kSame)) {
    return false;
  }
  if (known.trigger.empty()) return symptom_of(known.result) == symptom_of(result);
  return std::ranges::all_of(known.trigger, [&](const std::string& comparison) {
    return holds_with_ranks(Expression::parse(comparison, {}), *subject.file, subject.config);
  });
}

std::string trainer_from(const Path& folder, const Manifest& trainer, const Path& home) {
  const Path path = std::filesystem::weakly_canonical(trainer.path);
  if (path.parent_path() == std::filesystem::weakly_canonical(home / "runners"))
    return path.stem().string();
  return std::filesystem::relative(path, folder).string();
}

}  // namespace

void Explorer::run(const Listener& listener) {
  for (std::vector<Case> batch; !must_stop() && !(batch = next_batch()).empty();) {
    try {
      add_batch(batch, run_experiment(batch, options_, host_));
    } catch (const Interrupted& stop) {
      was_interrupted = true;
      add_batch(batch, stop.results);
    }
    listener(*this);
  }
}

void Explorer::add_batch(const std::vector<Case>& batch, const std::vector<CaseResult>& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const CaseResult& result = results[i];
    if (result.outcome == Outcome::kNotRun) continue;
    ++drawn;
    if (result.outcome == Outcome::kPass) ++passed;
    if (result.outcome == Outcome::kUnsupported) ++unsupported[split(result.reason, '\n')[0]];
    if (fails_run(result.outcome, false)) add_failure(batch[i], result);
  }
}

// One file at a time, since its draws may share baselines and warm workers.
std::vector<Case> Explorer::next_batch() {
  const int64_t wanted = std::min(limits_.cases - drawn, kBatchOfEachCore * host_.machine.cores);
  std::vector<Case> batch;
  while (batch.empty() && wanted > 0 && !files_.empty()) {
    while (std::ssize(batch) < wanted) {
      std::optional<Case> next = files_[0].next();
      if (!next) break;
      batch.push_back(*std::move(next));
    }
    std::rotate(files_.begin(), files_.begin() + 1, files_.end());
    if (std::ssize(batch) < wanted) files_.pop_back();
  }
  return batch;
}

void Explorer::add_failure(const Case& subject, const CaseResult& result) {
  for (Finding& known : findings) {
    if (is_alike(known, subject, result)) return known.alike.push_back(result);
  }
  findings.push_back({subject, result, subject});
  if (limits_.experiments > 0 && !is_blocked(result) && leading_failure(result).outside.empty())
    shrink(findings.back());
}

void Explorer::shrink(Finding& finding) {
  const auto oracle = [&](const std::vector<Case>& cases) {
    if (must_stop()) throw OutOfTime();
    return recurrences_of(finding.result, cases, options_, host_);
  };
  const auto listener = [&](const Case&, const Case& smaller) { finding.smallest = smaller; };
  Shrinker shrinker(finding.drawn, oracle, limits_.experiments, listener);
  try {
    shrinker.find_trigger();
    finding.trigger = shrinker.trigger();
    shrinker.reduce_sizes();
    finding.smallest = shrinker.smallest();
  } catch (const OutOfTime&) {
    return;
  } catch (const Interrupted&) {
    was_interrupted = true;
  }
}

Path write_case_file(const Finding& finding, const Path& folder, const Environment& environment) {
  const CaseFile& file = *finding.smallest.file;
  std::filesystem::create_directories(folder);
  std::string text = fmt::format("trainer: {}\ntier: L2\ngolden: off\ntimeout: {}\n{}config:\n",
                                 Json(trainer_from(folder, file.trainer, environment.home)).dump(),
                                 file.timeout, file.compares ? "" : "compare: off\n");
  const Config defaults = file.trainer.keys.defaults();
  const Config config = trainer_config(finding.smallest);
  for (const auto& [key, value] : config.items()) {
    if (!defaults.contains(key) || defaults[key] != value)
      text += fmt::format("  {}: {}\n", key, value.dump());
  }
  Path path = folder / fmt::format("{}-{:08x}.yaml", file.stem, stable_hash(text) >> 32U);
  std::string heading = "# " + printable(one_line(leading_failure(finding.result))) + "\n";
  if (!finding.trigger.empty()) heading += "# Fails where " + join(finding.trigger, " and ") + "\n";
  Secrets secrets(environment);
  secrets.learn_json(config);
  write_file(path, secrets.scrub(heading + text, Medium::kNames));
  return path;
}

}  // namespace fp8check
