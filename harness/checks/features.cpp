// `features`: what the case asked for really ran, and nothing that it turned off.
#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/check.h"
#include "harness/record/reader.h"

namespace fp8check {
namespace {

constexpr const char* kNeedsPattern =
    "this trainer writes no record: give the feature a `pattern` for its log";

int64_t count_in_record(const Record& record, const std::string& name) {
  int64_t count = 0;
  for (const PhaseRecord& phase : record.phases) {
    for (const auto& [rank, own] : phase.ranks) {
      if (own.features.contains(name)) count += own.features.at(name);
    }
  }
  return count;
}

int64_t count_in_logs(const RunOutcome& outcome, const std::string& pattern) {
  int64_t lines = 0;
  for (const PhaseOutcome& phase : outcome.phases) {
    if (phase.output && phase.output->matches.contains(pattern))
      lines += phase.output->matches.at(pattern);
  }
  return lines;
}

// Empty where the rule holds.
std::string breach_of(const FeatureRule& rule, int64_t count) {
  if (!rule.wanted) {
    if (count == 0) return "";
    return fmt::format("`{}` ran {}, but the case did not ask for it", rule.name,
                       counted(count, "time"));
  }
  if (rule.count ? count == *rule.count : count > 0) return "";
  if (count == 0) return fmt::format("`{}` was asked for, but never ran", rule.name);
  return fmt::format("`{}` ran {}, not {}", rule.name, counted(count, "time"),
                     with_commas(rule.count.value_or(0)));
}

void require_config_opened(const CheckInput& input) {
  const Strings& keys = input.spec.keys_in_config_file;
  const std::vector<PhaseOutcome>& phases = input.outcome.phases;
  if (keys.empty() || std::ranges::any_of(phases, &PhaseOutcome::opened_config)) return;
  input.findings.add(
      {.message = fmt::format(
           "`{}` never reached the trainer\n"
           "its command and variables do not depend on it, and it did not open $FP8CHECK_CONFIG\n"
           "pass `{{{}}}` in the manifest's `command` or `env`, or remove the key; if the file is "
           "read on another host, add `reads_config: on`",
           join(keys, "`, `"), keys.front())});
}

}  // namespace

CheckSummary check_features(const CheckInput& input) {
  require_config_opened(input);
  if (input.spec.features.empty())
    return CheckSummary::no_evidence("the manifest lists no features");
  CheckSummary answer = CheckSummary::no_evidence(kNeedsPattern);
  for (const FeatureRule& rule : input.spec.features) {
    const auto require = [&](int64_t count, const std::string& remark) {
      const std::string breach = breach_of(rule, count);
      if (!breach.empty()) input.findings.add({.message = breach + remark});
    };
    if (!rule.log_pattern.empty()) {
      require(count_in_logs(input.outcome, rule.log_pattern),
              fmt::format("\ncounted as log lines that match `{}`", rule.log_pattern));
      answer = {};
    } else if (input.record.from_reader) {  // which shows neither that it ran nor that it did not
      require(0, fmt::format("\n{}", kNeedsPattern));
    } else {
      require(count_in_record(input.record, rule.name), "");
      if (answer.kind != CheckSummary::Kind::kHolds) answer = {};
    }
  }
  return answer;
}

}  // namespace fp8check
