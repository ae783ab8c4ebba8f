#include "harness/report/blame.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "harness/checks/traits.h"
#include "harness/report/blame/rules.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

bool is_blamed(const CaseResult& result) {
  return result.outcome == Outcome::kFail && !is_blocked(result);
}

// A case speaks against a fault if it passed, or trained to the end and passed `checks`.
bool is_free_of(const CaseResult& result, const std::set<std::string>& checks) {
  if (result.outcome == Outcome::kPass || result.outcome == Outcome::kXpass) return true;
  if (!is_blamed(result) || result.verdict.checks.empty()) return false;
  return std::none_of(
      result.verdict.checks.begin(), result.verdict.checks.end(), [&](const CheckResult& check) {
        return check.status == Status::kFail &&
               (traits_of(check.check).judges_ending || checks.contains(check.check));
      });
}

Examples examples_of(const std::vector<CaseResult>& cases, const CaseSet& failing) {
  std::set<std::string> checks;
  for (const size_t index : failing.indices()) checks.insert(leading_failure(cases[index]).check);
  Examples examples{failing, CaseSet(cases.size())};
  for (size_t i = 0; i < cases.size(); ++i) {
    if (!failing.contains(i) && is_free_of(cases[i], checks)) examples.passing.insert(i);
  }
  return examples;
}

size_t smallest_case(const std::vector<CaseResult>& cases, const CaseSet& among) {
  const auto size = [&](size_t index) {
    const Config& config = cases[index].config;
    const auto switched_off = std::count_if(config.begin(), config.end(), [](const Json& value) {
      return value == false || value == "off" || value == 0;
    });
    // One whose first divergence was already sought stays the example, also after a merge.
    const bool pinpointed = cases[index].verdict.evidence.contains("capture");
    return std::tuple(!pinpointed, cases[index].ranks, -switched_off, cases[index].id);
  };
  const std::vector<size_t> indices = among.indices();
  return *std::min_element(indices.begin(), indices.end(),
                           [&](size_t a, size_t b) { return size(a) < size(b); });
}

// One fault can have several ways in, such as `tp > 1` from the start or only after a resume.
struct Cause {
  std::vector<Rule> rules;
  size_t example = 0;
};

bool overlap_by_half(const Rule& a, const Rule& b) {
  const size_t shared = std::count_if(a.atoms.begin(), a.atoms.end(), [&](size_t atom) {
    return std::binary_search(b.atoms.begin(), b.atoms.end(), atom);
  });
  return shared > 0 && 2 * shared >= std::min(a.atoms.size(), b.atoms.size());
}

// Whether one check finds both first in the same tensor, of any layer.
bool start_alike(const CaseResult& a, const CaseResult& b) {
  const auto start = [](const CaseResult& result) {
    const Failure failure = leading_failure(result);
    Strings parts = split(failure.tensor, '.');
    std::erase_if(parts, [](const std::string& part) { return parse_integer(part).has_value(); });
    return std::tuple(failure.check, failure.role, parts);
  };
  return !leading_failure(a).tensor.empty() && start(a) == start(b);
}

Group group_for(const Cause& cause, const std::vector<Atom>& atoms, const Examples& examples) {
  CaseSet selected = cause.rules[0].cases;
  std::vector<std::vector<size_t>> ways;
  for (const Rule& rule : cause.rules) {
    selected = selected | rule.cases;
    ways.push_back(rule.atoms);
  }
  Group group{.when = either_text(atoms, ways),
              .cases = (selected & examples.failing).indices(),
              .example = cause.example,
              .passing = selected.common(examples.passing)};
  group.other_passing = examples.passing.count() - group.passing;
  for (size_t i = 0; i < ways.size(); ++i) {
    std::vector<std::vector<size_t>> changed = ways;
    for (const std::vector<size_t>& rival : cause.rules[i].rivals) {
      changed[i] = rival;
      group.alternatives.push_back(either_text(atoms, changed));
    }
  }
  return group;
}

std::vector<Group> groups_of(const std::vector<CaseResult>& cases, const std::vector<Atom>& atoms,
                             const Examples& examples) {
  const Failure first = leading_failure(cases[examples.failing.indices().front()]);
  // A limit of the machine goes with many ranks, and an abort at exit strikes by chance.
  std::vector<Rule> rules =
      first.outside.empty() ? find_rules(atoms, examples) : std::vector<Rule>();
  // Goldens that are missing have one remedy, however many conditions it would take to list them.
  if (lacks_golden(first) && rules.size() > 1) rules.clear();
  CaseSet unexplained = examples.failing;
  for (const Rule& rule : rules) unexplained = unexplained - rule.cases;
  if (!unexplained.empty()) rules.push_back({.cases = unexplained | examples.passing});

  std::vector<Cause> causes;
  for (size_t i = 0; i < rules.size(); ++i) {
    const CaseSet own = explained_only_by(rules, i, examples.failing);
    const size_t example =
        smallest_case(cases, own.empty() ? rules[i].cases & examples.failing : own);
    const auto same = std::find_if(causes.begin(), causes.end(), [&](const Cause& cause) {
      return overlap_by_half(cause.rules[0], rules[i]) &&
             start_alike(cases[cause.example], cases[example]);
    });
    (same != causes.end() ? *same : causes.emplace_back(Cause{.example = example}))
        .rules.push_back(rules[i]);
  }
  std::vector<Group> groups;
  for (const Cause& cause : causes) {
    groups.push_back(group_for(cause, atoms, examples));
    groups.back().signature = leading_failure(cases[cause.example]).signature;
  }
  return groups;
}

}  // namespace

bool finds_numbers(const Failure& failure) {
  return failure.signature.empty() && traits_of(failure.check).judges_numbers;
}

std::string failure_kind(const Failure& failure) {
  if (lacks_golden(failure)) return "no golden";
  if (!failure.outside.empty()) return failure.outside + " " + failure.signature;
  if (!failure.signature.empty()) return "crash " + failure.signature;
  return finds_numbers(failure) ? "numbers" : failure.check;
}

std::vector<Group> blame(const Results& results) {
  const std::vector<CaseResult>& cases = results.cases;
  std::map<std::string, CaseSet> kinds;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (!is_blamed(cases[i])) continue;
    kinds.try_emplace(failure_kind(leading_failure(cases[i])), cases.size())
        .first->second.insert(i);
  }
  std::vector<Group> groups;
  if (kinds.empty()) return groups;

  const std::vector<Atom> atoms = atoms_of(cases);
  std::map<std::string, std::vector<Group>> by_kind;
  std::multiset<std::string> conditions;
  for (const auto& [kind, failing] : kinds) {
    by_kind[kind] = groups_of(cases, atoms, examples_of(cases, failing));
    for (const Group& group : by_kind[kind]) conditions.insert(group.when);
  }
  for (auto& [kind, own] : by_kind) {
    // One failure may hide another, so it is no evidence against it. But where two then get the
    // same condition, what tells them apart says more.
    const auto is_shared = [&](const Group& group) { return conditions.count(group.when) > 1; };
    if (std::any_of(own.begin(), own.end(), is_shared)) {
      Examples examples = examples_of(cases, kinds[kind]);
      for (const auto& [other, failing] : kinds) {
        if (other != kind) examples.passing = examples.passing | failing;
      }
      own = groups_of(cases, atoms, examples);
    }
    groups.insert(groups.end(), own.begin(), own.end());
  }
  std::stable_sort(groups.begin(), groups.end(),
                   [](const Group& a, const Group& b) { return a.cases.size() > b.cases.size(); });
  return groups;
}

}  // namespace fp8check
