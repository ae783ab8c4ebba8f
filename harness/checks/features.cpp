// `features`: what the case asked for really ran, and nothing that it turned off.
#include <fmt/format.h>

#include "harness/checks/check.h"
#include "harness/record/regex.h"

namespace fp8check {
namespace {

int64_t count_in_record(const Record& record, const std::string& name) {
  int64_t count = 0;
  for (const PhaseRecord& phase : record.phases) {
    for (const auto& [rank, own] : phase.ranks) {
      if (own.features.contains(name)) count += own.features.at(name);
    }
  }
  return count;
}

int64_t count_in_logs(const RunOutcome& outcome, const Regex& pattern) {
  int64_t count = 0;
  for (const PhaseOutcome& phase : outcome.phases) {
    for (const ProcessOutcome& process : phase.processes) {
      for_each_line_of(process.log, [&](std::string_view line, int /*number*/) {
        count += pattern.search(printable(line)) ? 1 : 0;
      });
    }
  }
  return count;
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

}  // namespace

Answer check_features(const Inquiry& inquiry) {
  if (inquiry.spec.features.empty()) return Answer::no_evidence("the manifest lists no features");
  for (const FeatureRule& rule : inquiry.spec.features) {
    const bool from_log = !rule.log_pattern.empty();
    std::string message = breach_of(
        rule, from_log ? count_in_logs(inquiry.outcome, {rule.log_pattern, inquiry.spec.manifest})
                       : count_in_record(inquiry.record, rule.name));
    if (message.empty()) continue;
    if (from_log) {
      message += fmt::format("\ncounted as log lines that match `{}`", rule.log_pattern);
    } else if (inquiry.record.from_reader) {
      message += "\nthis trainer writes no record: give the feature a `pattern` for its log";
    }
    inquiry.findings.add({.message = message});
  }
  return {};
}

}  // namespace fp8check
