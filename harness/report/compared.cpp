#include "harness/report/compared.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "harness/checks/traits.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

// A run that the trainer could not tell from its baseline or twin was compared with itself.
bool was_compared_by(const CheckResult& check, const CaseResult& result) {
  const auto keys = result.compared_keys.find(check.check);
  return traits_of(check.check).compares() && check.status != Status::kNotApplicable &&
         (keys == result.compared_keys.end() || !keys->second.empty());
}

bool was_compared(const CaseResult& result) {
  return std::ranges::any_of(result.verdict.checks, [&](const CheckResult& check) {
    return was_compared_by(check, result);
  });
}

// A run that makes a golden has nothing to be compared with yet.
bool has_golden_made(const CaseResult& result) {
  return !result.golden.empty();
}

FileResult file_of(const Results& results, const std::string& path) {
  const auto found = results.files.find(path);
  return found != results.files.end() ? found->second : FileResult();
}

void add_once(Strings& list, const std::string& item) {
  if (!is_in(item, list)) list.push_back(item);
}

// The cases of one file in one environment.
struct FileTally {
  std::string file;
  bool passed = false;
  bool compared = false;
  bool compared_with_run = false;
  bool compared_with_itself = false;
  const CaseResult* lost = nullptr;  // unsupported, and would have been compared with another run

  void add(const CaseResult& result) {
    file = result.file;
    if (result.outcome == Outcome::kUnsupported) {
      if (result.has_baseline_or_twin) lost = &result;
      return;
    }
    // Results that give no comparing check at all do not say that nothing was compared.
    const auto is_golden = [](const CheckResult& check) {
      return traits_of(check.check).reference == Reference::kGolden;
    };
    passed = passed || (result.outcome == Outcome::kPass &&
                        std::ranges::any_of(result.verdict.checks, is_golden));
    compared = compared || was_compared(result) || has_golden_made(result);
    for (const CheckResult& check : result.verdict.checks) {
      if (!traits_of(check.check).compares_runs() || check.status == Status::kNotApplicable)
        continue;
      (was_compared_by(check, result) ? compared_with_run : compared_with_itself) = true;
    }
  }

  // Empty where the file is in order.
  std::string fault(const FileResult& stated) const {
    if (!passed || stated.is_crash_test || compared_with_run) return "";
    if (lost != nullptr) {
      return "only baselines ran, as the cases to compare with them are unsupported here: " +
             lost->reason;
    }
    if (compared || stated.compared_in_other_shards) return "";
    if (compared_with_itself) {
      return "each case was started just as its baseline or twin was\n"
             "make the manifest's `command` pass the keys in which they differ";
    }
    return "no case had a baseline, twin or golden to be compared with\n"
           "select a case that differs from its baseline, or record goldens; for a crash test, put "
           "`compare: off` in the case file";
  }
};

class ReasonTally {
 public:
  void add(const std::string& subject, const std::string& reason, const CaseResult* result) {
    auto& [subjects, cases] = reasons_[reason];
    add_once(subjects, subject);
    if (result != nullptr) cases.insert(result);
  }

  std::vector<NotCompared> list() const {
    std::vector<NotCompared> all;
    for (const auto& [reason, entry] : reasons_)
      all.push_back({entry.first, reason, std::ssize(entry.second)});
    return all;
  }

 private:
  std::map<std::string, std::pair<Strings, std::set<const CaseResult*>>> reasons_;
};

bool has_golden(const CaseResult& result) {
  return std::ranges::any_of(result.verdict.checks, [](const CheckResult& check) {
    return traits_of(check.check).reference == Reference::kGolden && check.status == Status::kPass;
  });
}

void add_gaps_of(const CaseResult& result, ReasonTally& gaps) {
  const char* golden = has_golden(result) ? "; a golden shows only that it has not changed" : "";
  for (const auto& [key, reason] : result.keys_left_out) gaps.add(key, reason + golden, &result);
  for (const CheckResult& check : result.verdict.checks) {
    for (const std::string& item : check.not_compared) {
      const size_t colon = item.find(": ");
      const std::string reason = colon == std::string::npos ? "" : item.substr(colon + 2);
      for (const std::string& subject : split(item.substr(0, colon), ','))
        gaps.add(std::string(trim(subject)), reason, &result);
    }
  }
}

}  // namespace

bool is_crash_test(const Results& results, const CaseResult& result) {
  const auto found = results.files.find(result.file);
  return found != results.files.end() && found->second.is_crash_test;
}

Strings files_not_compared(const Results& results) {
  std::map<std::string, FileTally> tallies;
  for (const CaseResult& result : results.cases)
    tallies[case_name({.id = result.file, .labels = result.labels})].add(result);
  Strings faults;
  for (const auto& [name, tally] : tallies) {
    const std::string fault = tally.fault(file_of(results, tally.file));
    if (!fault.empty()) faults.push_back(fmt::format("{}: {}", name, fault));
  }
  return faults;
}

std::vector<Compared> what_was_compared(const Results& results) {
  std::vector<Compared> all;
  std::map<std::string, size_t> places;
  std::set<size_t> uneven;
  for (const CaseResult& result : results.cases) {
    for (const CheckResult& check : result.verdict.checks) {
      if (result.outcome != Outcome::kPass || !was_compared_by(check, result)) continue;
      const std::string limits = check.note.empty() ? check.basis : check.note;
      // Each baseline has a noise band of its own, and those are one kind.
      std::string kind = check.check + check.basis + limits.substr(0, limits.find(':'));
      const size_t place = places.try_emplace(std::move(kind), all.size()).first->second;
      if (place == all.size()) all.push_back({check.check, {}, 0, limits, check.compared});
      Compared& entry = all[place];
      ++entry.cases;
      if (entry.limits != limits) uneven.insert(place);
      if (!result.compared_keys.contains(check.check)) continue;
      for (const std::string& key : result.compared_keys.at(check.check)) add_once(entry.keys, key);
    }
  }
  for (const size_t place : uneven) all[place].limits += " (in the first of them)";
  for (Compared& entry : all) std::ranges::sort(entry.keys);
  std::ranges::stable_sort(all, {},
                           [](const Compared& each) { return traits_of(each.check).reference; });
  return all;
}

std::vector<NotCompared> what_was_not_compared(const Results& results) {
  ReasonTally gaps;
  std::map<std::string, std::set<std::string>> accounted;  // keys, by file
  for (const CaseResult& result : results.cases) {
    if (result.outcome != Outcome::kPass) continue;
    if (is_crash_test(results, result)) {
      gaps.add(result.file, "a crash test, by `compare: off`", &result);
      continue;
    }
    add_gaps_of(result, gaps);
    std::set<std::string>& keys = accounted[result.file];
    for (const auto& [key, reason] : result.keys_left_out) keys.insert(key);
    for (const auto& [check, own] : result.compared_keys) keys.insert(own.begin(), own.end());
    if (!was_compared(result) && !has_golden_made(result) && !result.compared_keys.empty())
      gaps.add(result.file, "started just as the baseline or twin was", &result);
  }
  for (const auto& [path, keys] : accounted) {
    for (const auto& [key, reason] : file_of(results, path).varied_keys) {
      if (!keys.contains(key)) gaps.add(key, reason, nullptr);
    }
  }
  for (const std::string& part : results.allowed_missing)
    gaps.add(part, "missing, which --allow-missing allows", nullptr);
  return gaps.list();
}

std::string describe(const Compared& compared) {
  const bool one = compared.cases == 1;
  std::string text = fmt::format("{} against {} {}", counted(compared.cases, "case"),
                                 one ? "its" : "their", compared.check);
  if (!compared.keys.empty()) text = fmt::format("{}: {}", join(compared.keys, ", "), text);
  if (!compared.evidence.empty())
    text += fmt::format("\n  {}{}", one ? "" : "such as ", compared.evidence);
  return compared.limits.empty() ? text : text + "\n  " + compared.limits;
}

std::string describe(const NotCompared& left_out) {
  return fmt::format("{}{}{}{}", join(left_out.subjects, ", "),
                     left_out.cases > 0 ? ", in " + counted(left_out.cases, "case") : "",
                     left_out.reason.empty() ? "" : ": ", left_out.reason);
}

}  // namespace fp8check
