#include "harness/report/overview.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "harness/report/blame/symptom.h"
#include "harness/report/compared.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

std::string number_text(size_t number) {
  return with_commas(static_cast<int64_t>(number));
}

std::string verdict_word(const Results& results) {
  if (results.interrupted) return "INTERRUPTED";
  if (!results.complete) return "UNFINISHED";
  const ExitCode code = exit_code(results);
  if (code != kExitNothingRan) return code == kExitPassed ? "PASSED" : "FAILED";
  return results.count(Outcome::kPass) > 0 ? "NOT COMPARED" : "NOTHING PASSED";
}

std::string headline_of(const Overview& overview) {
  const Results& results = overview.results;
  const std::string total = number_text(results.cases.size());
  if (results.interrupted || !results.complete) {
    const size_t failed = results.count(Outcome::kFail);
    return fmt::format("{} after {} of {}{}", overview.word,
                       number_text(results.cases.size() - results.count(Outcome::kNotRun)), total,
                       failed > 0 ? fmt::format(", {} failed", number_text(failed)) : "");
  }
  const ExitCode code = exit_code(results);
  if (code == kExitPassed) {
    const auto only_ran = [&](const CaseResult& each) { return is_crash_test(results, each); };
    return fmt::format("PASSED {} of {}{}", number_text(results.count(Outcome::kPass)), total,
                       std::ranges::all_of(results.cases, only_ran) ? ", as a crash test" : "");
  }
  if (code == kExitNothingRan && results.count(Outcome::kPass) > 0) {
    return fmt::format("NOT COMPARED: {} ran without a comparison",
                       counted(std::ssize(files_not_compared(results)), "case file"));
  }
  if (code != kExitFailed)
    return results.cases.empty() ? "NOTHING RAN" : fmt::format("NONE PASSED of {}", total);
  const size_t failed =
      std::count_if(results.cases.begin(), results.cases.end(),
                    [&](const auto& each) { return fails_run(each.outcome, results.strict); });
  if (failed == 0) return "FAILED: results are missing";
  const size_t causes = overview.groups.size();
  return fmt::format("FAILED {} of {}{}", number_text(failed), total,
                     causes == 0   ? ""
                     : causes == 1 ? ", one cause"
                     : causes == 2 ? ", two causes"
                                   : fmt::format(", {} causes", causes));
}

std::string outcomes_fact(const Results& results) {
  const std::vector<std::pair<Outcome, std::string>> words = {
      {Outcome::kPass, "passed"},
      {Outcome::kFail, "failed"},
      {Outcome::kXfail, "failed as expected"},
      {Outcome::kXpass, "passed unexpectedly"},
      {Outcome::kUnsupported, "unsupported"},
      {Outcome::kNotRun, "not run"}};
  Strings parts;
  for (const auto& [outcome, word] : words) {
    const size_t count = results.count(outcome);
    if (count > 0) parts.push_back(number_text(count) + " " + word);
  }
  std::string text = parts.empty() ? "no cases" : join(parts, ", ");
  if (results.shard.count > 1) {
    text += fmt::format(" in shard {} of {}", results.shard.index, results.shard.count);
  }
  if (results.invalid_rows > 0)
    text += "; " + counted(results.invalid_rows, "invalid row") + " left out";
  return text;
}

std::string placement_fact(const Results& results) {
  std::map<std::string, size_t> places;
  for (const CaseResult& result : results.cases) {
    if (result.outcome == Outcome::kUnsupported || result.outcome == Outcome::kNotRun) continue;
    ++places[fmt::format("device {}, transport {}", result.device, result.transport)];
  }
  Strings parts;
  for (const auto& [place, count] : places) {
    parts.push_back(places.size() == 1 ? place : fmt::format("{} ({})", place, number_text(count)));
  }
  if (!results.support.empty()) {
    parts.push_back(counted(static_cast<int64_t>(results.support.size()), "more run") +
                    " to compare with");
  }
  parts.push_back(duration_text(results.seconds));
  return join(parts, "; ");
}

}  // namespace

Overview overview_of(const Results& results, const Path& folder) {
  Overview overview{results, folder, blame(results), verdict_word(results)};
  overview.headline = headline_of(overview);
  overview.facts = {outcomes_fact(results), placement_fact(results)};
  overview.remarks = remarks_on(results);
  return overview;
}

std::string group_title(const Overview& overview, const Group& group) {
  if (group.has_condition()) return group.when;
  if (const Failure failure = leading_failure(overview.results.cases[group.example]);
      !failure.outside.empty()) {
    return failure.outside == "exit"
               ? "an abort at exit"
               : "a limit of " +
                     std::string(failure.outside == "machine" ? "the machine" : "fp8check");
  }
  if (group.cases.size() == 1) return case_name(overview.results.cases[group.example]);
  if (lacks_golden(leading_failure(overview.results.cases[group.example]))) return "no golden";
  return group.passing == 0 ? "any configuration" : "no condition found";
}

std::string group_counts(const Overview& overview, const Group& group) {
  const std::string failing = number_text(group.cases.size());
  const bool single = group.cases.size() == 1;
  if (!leading_failure(overview.results.cases[group.example]).outside.empty())
    return counted(std::ssize(group.cases), "case") + ", and no option is to blame";
  if (!group.has_condition()) {
    if (group.passing == 0)
      return single ? "" : fmt::format("{} cases fail, and none is free of it", failing);
    return fmt::format("{} like this, and {} not",
                       single ? "1 case fails" : failing + " cases fail",
                       number_text(group.passing));
  }
  const std::string inside = group.passing > 0
                                 ? fmt::format("{} of {} such cases fail", failing,
                                               number_text(group.cases.size() + group.passing))
                             : single ? "the one such case fails"
                                      : fmt::format("all {} such cases fail", failing);
  const std::string others = number_text(group.other_passing);
  std::string counts = overview.groups.size() == 1
                           ? fmt::format("{}, none of the other {}", inside, others)
                           : fmt::format("{}; {} others are free of it", inside, others);
  if (group.neighbours == 0) return counts;
  return fmt::format("{}; {} to settle that", counts,
                     counted(static_cast<int64_t>(group.neighbours), "more case") + " ran");
}

Strings other_symptoms(const Overview& overview, const Group& group) {
  std::map<size_t, int> memberships;
  for (const Group& each : overview.groups) {
    for (const size_t index : each.cases) ++memberships[index];
  }
  const auto without_size = [&](size_t index) {
    Symptom symptom = symptom_of(overview.results.cases[index]);
    symptom.size.reset();
    return std::pair(symptom, leading_failure(overview.results.cases[index]).signature);
  };
  std::map<std::pair<Symptom, std::string>, std::vector<size_t>> by_symptom;
  for (const size_t index : group.cases) {
    if (memberships[index] == 1) by_symptom[without_size(index)].push_back(index);
  }
  by_symptom.erase(without_size(group.example));
  Strings symptoms;
  for (const auto& [kind, alike] : by_symptom) {
    const auto& [symptom, signature] = kind;
    const std::string place = place_of(leading_failure(overview.results.cases[alike[0]]));
    symptoms.push_back(fmt::format("{} first in {}{}{}", counted(std::ssize(alike), "case"),
                                   symptom.check, place.empty() ? "" : ", such as at " + place,
                                   signature.empty() ? "" : ": " + signature));
  }
  return symptoms;
}

std::string shrink_command(const CaseResult& result) {
  const std::string verb = " run ";
  std::string command = result.reproduce;
  const size_t at = command.find(verb);
  if (at == std::string::npos) return "fp8check shrink " + shell_quote(result.id);
  return command.replace(at, verb.size(), " shrink ");
}

}  // namespace fp8check
