// What a reader must know beside the causes of failure.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "harness/report/compared.h"
#include "harness/report/findings.h"
#include "harness/report/overview.h"

namespace fp8check {
namespace {

// What one case has to say under a heading; nothing, for most.
using Mentions = std::function<Strings(const CaseResult&)>;

// One item for each distinct mention, the most frequent first.
Strings tally_mentions(const std::vector<CaseResult>& cases, const Mentions& mentions) {
  std::map<std::string, std::pair<int64_t, const CaseResult*>> tally;
  for (const CaseResult& result : cases) {
    for (const std::string& mention : mentions(result)) {
      ++tally.try_emplace(mention, 0, &result).first->second.first;
    }
  }
  std::vector<std::pair<std::string, std::pair<int64_t, const CaseResult*>>> sorted(tally.begin(),
                                                                                    tally.end());
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const auto& a, const auto& b) { return a.second.first > b.second.first; });
  Strings items;
  for (const auto& [mention, seen] : sorted) {
    const std::string who = seen.first == 1 ? case_name(*seen.second) : counted(seen.first, "case");
    items.push_back(mention.empty() ? who : join({who, mention}, ": "));
  }
  return items;
}

Mentions reason_of(Outcome outcome) {
  return [outcome](const CaseResult& result) {
    return result.outcome == outcome ? Strings{result.reason} : Strings();
  };
}

Strings blocker_of(const CaseResult& result) {
  return is_blocked(result) ? Strings{result.verdict.blocked_by + " failed"} : Strings();
}

Strings failure_of_support(const CaseResult& result) {
  return result.outcome == Outcome::kFail ? Strings{case_summary(result)} : Strings();
}

Strings band_only_notes(const CaseResult& result) {
  Strings notes;
  for (const CheckResult& check : result.verdict.checks) {
    if (check.basis == "band only") notes.push_back(check.note);
  }
  return notes;
}

Strings retries_of(const Results& results) {
  const Mentions retries = [](const CaseResult& result) { return result.retries; };
  Strings items = tally_mentions(results.cases, retries);
  for (const std::string& item : tally_mentions(results.support, retries)) items.push_back(item);
  return items;
}

template <typename Item>
Strings described(const std::vector<Item>& items) {
  Strings lines;
  for (const Item& item : items) lines.push_back(describe(item));
  return lines;
}

}  // namespace

std::vector<Remark> remarks_on(const Results& results) {
  const auto tally = [&](const Mentions& mentions) {
    return tally_mentions(results.cases, mentions);
  };
  std::vector<Remark> remarks = {
      {"Missing from the merge", results.missing, true},
      {"Baselines, twins and noise runs that failed",
       tally_mentions(results.support, failure_of_support)},
      {"Not blamed: the run to compare them with failed", tally(blocker_of), true},
      {"Passed, but `expect` says that they fail: remove the entry",
       tally(reason_of(Outcome::kXpass)), true},
      {"Not run", tally(reason_of(Outcome::kNotRun)), true},
      {results.strict ? "Unsupported here, which fails a strict run" : "Unsupported here",
       tally(reason_of(Outcome::kUnsupported)), results.strict},
      {"Ran, but nothing was compared", files_not_compared(results), true},
      {"Failed as expected", tally(reason_of(Outcome::kXfail))},
      {"Launched again after a fault of the machine", retries_of(results)},
      {"Golden held to its band only, since the platform differs", tally(band_only_notes)},
      {"Notes", tally([](const CaseResult& result) { return result.verdict.notes; })}};
  // After a failure, the causes are what the reader needs.
  if (const ExitCode code = exit_code(results); code == kExitPassed || code == kExitNothingRan) {
    remarks.insert(
        remarks.begin(),
        {{.title = "Compared", .items = described(what_was_compared(results)), .is_fact = true},
         {.title = "Not compared",
          .items = described(what_was_not_compared(results)),
          .is_fact = true}});
  }
  std::erase_if(remarks, [](const Remark& remark) { return remark.items.empty(); });
  return remarks;
}

}  // namespace fp8check
