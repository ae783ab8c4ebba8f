#include "harness/diagnose/settle.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/diagnose/experiment.h"
#include "harness/diagnose/moves.h"
#include "harness/report/blame.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

constexpr size_t kMostSettlingCases = 12;
constexpr size_t kSettlingCasesAtOnce = 3;
constexpr int kSettlingRounds = 3;

// Which of the conditions hold for a case.
using Predictions = std::vector<bool>;

Predictions predictions_for(const Case& subject, const std::vector<Expression>& conditions) {
  Config config = subject.config;
  config.emplace("ranks", subject.ranks);
  Predictions predictions;
  for (const Expression& condition : conditions)
    predictions.push_back(condition.holds({.config = config, .lenient = true}));
  return predictions;
}

// Cases that differ from the example in one key, and on which the conditions disagree, each in
// another way. A condition on a label or a device cannot be tried in this run.
std::vector<Case> deciding_cases(const Case& example, const Group& group,
                                 const std::set<Config>& known, size_t most) {
  Strings texts = group.alternatives;
  texts.push_back(group.when);
  std::vector<Expression> conditions;
  std::set<std::string> named;
  for (const std::string& text : texts) {
    Expression condition = Expression::parse(text, {});
    if (!predictions_for(example, {condition})[0]) continue;
    for (const std::string& name : condition.names()) named.insert(name);
    conditions.push_back(std::move(condition));
  }
  std::vector<Case> chosen;
  std::set<Predictions> splits;
  for (const std::string& key : option_keys(example)) {
    for (const Json& value :
         named.contains(key) ? other_values(example, key) : std::vector<Json>()) {
      std::optional<Case> other = moved(example, key, value);
      if (!other || other->ranks > 2 * example.ranks || known.contains(other->config)) continue;
      Predictions split = predictions_for(*other, conditions);
      if (!is_in(true, split) || !is_in(false, split)) continue;
      if (!split[0]) split.flip();
      if (chosen.size() < most && splits.insert(split).second) chosen.push_back(std::move(*other));
    }
  }
  return chosen;
}

}  // namespace

bool settle_conditions(Results& results, const std::vector<Case>& cases, const RunOptions& options,
                       const Host& host, Progress& progress) {
  std::set<Config> known;
  for (const Case& subject : cases) known.insert(subject.config);
  size_t left = kMostSettlingCases;
  for (int round = 0; round < kSettlingRounds; ++round) {
    const size_t before = left;
    for (const Group& group : blame(results)) {
      CaseResult& example = results.cases[group.example];
      const Case* subject = case_of(example, cases);
      // Other configurations have no golden to fail against.
      if (group.alternatives.empty() || subject == nullptr ||
          is_against_golden(leading_failure(example))) {
        continue;
      }
      const std::vector<Case> tried =
          deciding_cases(*subject, group, known, std::min(left, kSettlingCasesAtOnce));
      if (tried.empty()) continue;
      left -= tried.size();
      progress.notice(fmt::format("Running {} to settle `{}`",
                                  counted(std::ssize(tried), "more case"), group.when));
      RunOptions without_goldens = options;
      without_goldens.goldens = GoldenMode::kOff;
      const std::vector<CaseResult> outcomes = run_experiment(tried, without_goldens, host);
      for (size_t i = 0; i < tried.size(); ++i) {
        known.insert(tried[i].config);
        const Recurrence recurrence = recurrence_of(example, outcomes[i]);
        if (recurrence != Recurrence::kUnknown)
          add_neighbour(example, outcomes[i], recurrence != Recurrence::kFree);
      }
    }
    if (left == before) break;
  }
  return left < kMostSettlingCases;
}

}  // namespace fp8check
