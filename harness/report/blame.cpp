#include "harness/report/blame.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "harness/checks/traits.h"
#include "harness/report/blame/causes.h"
#include "harness/report/blame/proofs.h"
#include "harness/report/blame/symptom.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

constexpr std::string_view kWrongNumbers = "numbers";

// A case speaks against a fault if it passed, or trained to the end and passed `checks`.
bool is_free_of(const CaseResult& result, const std::set<std::string>& checks) {
  if (has_passed(result)) return true;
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
    const Json& evidence = cases[index].verdict.evidence;
    const bool was_examined = evidence.contains("capture") || evidence.contains("first_operator") ||
                              evidence.contains("neighbours");
    return std::tuple(cases[index].id.empty(), !was_examined, cases[index].ranks, -switched_off,
                      cases[index].id);
  };
  const std::vector<size_t> indices = among.indices();
  return *std::min_element(indices.begin(), indices.end(),
                           [&](size_t a, size_t b) { return size(a) < size(b); });
}

std::vector<Strings> ways_of(const Cause& cause, const std::vector<Atom>& atoms) {
  std::vector<Strings> ways;
  ways.reserve(cause.rules.size());
  for (const Rule& rule : cause.rules) ways.push_back(terms_of(atoms, rule.atoms));
  return ways;
}

Group group_for(const Cause& cause, const std::vector<CaseResult>& cases,
                const std::vector<Atom>& atoms, const CaseSet& passing) {
  CaseSet passed(cases.size());
  for (const size_t index : passing.indices()) {
    if (!cases[index].id.empty()) passed.insert(index);
  }
  CaseSet selected = cause.rules[0].cases;
  for (const Rule& rule : cause.rules) selected = selected | rule.cases;
  const std::vector<Strings> ways = ways_of(cause, atoms);
  Group group{.when = either_text(ways),
              .cases = cause.failing.indices(),
              .example = cause.example,
              .passing = selected.common(passed),
              .signature = leading_failure(cases[cause.example]).signature};
  group.other_passing = passed.count() - group.passing;
  for (size_t i = 0; i < ways.size(); ++i) {
    std::vector<Strings> changed = ways;
    for (const std::vector<size_t>& rival : cause.rules[i].rivals) {
      changed[i] = terms_of(atoms, rival);
      group.alternatives.push_back(either_text(changed));
    }
  }
  return group;
}

std::vector<Cause> causes_of(const std::vector<CaseResult>& cases, const std::vector<Atom>& atoms,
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
      return share_half(options_of(atoms, cause.rules[0]), options_of(atoms, rules[i])) &&
             start_alike(cases[cause.example], cases[example]);
    });
    const CaseSet failing = rules[i].cases & examples.failing;
    Cause& cause = same != causes.end() ? *same : causes.emplace_back(Cause{failing, {}, example});
    cause.failing = cause.failing | failing;
    cause.rules.push_back(rules[i]);
  }
  return causes;
}

// Failures that are taken to have one cause, with the rules that tell them from the passes.
struct Cluster {
  CaseSet failing;
  size_t first = 0;  // a case with the symptom that it started from
  std::vector<Rule> rules;
  CaseSet explained;
  int cost = 0;

  Cluster(CaseSet cases, const CaseSet& passing, const std::vector<Atom>& atoms)
      : failing(std::move(cases)),
        first(failing.indices().front()),
        rules(find_rules(atoms, {failing, passing})),
        explained(failing - failing) {
    for (const Rule& rule : rules) {
      explained = explained | rule.cases;
      cost += rule.cost;
    }
  }

  bool explains(const CaseSet& cases) const { return (cases - explained).empty(); }
};

// Each symptom is a cause of its own, unless the cases show otherwise: the condition of another
// holds for all of its cases too, or one condition for both is no longer than one of theirs.
std::vector<CaseSet> split_by_symptom(const std::vector<CaseResult>& cases,
                                      const std::vector<Atom>& atoms, const CaseSet& failing) {
  constexpr int kSameLength = kAtomCost / 10;
  std::map<Symptom, CaseSet> by_symptom;
  for (const size_t i : failing.indices())
    by_symptom.try_emplace(symptom_of(cases[i]), cases.size()).first->second.insert(i);
  if (by_symptom.size() == 1) return {failing};
  std::vector<CaseSet> sets;
  sets.reserve(by_symptom.size());
  for (auto& [symptom, own] : by_symptom) sets.push_back(std::move(own));
  std::ranges::stable_sort(sets, std::greater(), &CaseSet::count);

  const CaseSet passing = examples_of(cases, failing).passing;
  std::vector<Cluster> clusters;
  for (const CaseSet& own : sets) {
    const CaseResult& sample = cases[own.indices().front()];
    const auto may_join = [&](const Cluster& cluster) {
      return !are_unlike(cases[cluster.first], sample);
    };
    const auto foretold = std::ranges::find_if(clusters, [&](const Cluster& cluster) {
      return cluster.explains(own) && may_join(cluster);
    });
    if (foretold != clusters.end()) {
      foretold->failing = foretold->failing | own;
      continue;
    }
    Cluster next(own, passing, atoms);
    for (auto other = clusters.begin(); other != clusters.end();) {
      std::optional<Cluster> both;
      if (may_join(*other) && !other->rules.empty() && !next.rules.empty())
        both.emplace(other->failing | next.failing, passing, atoms);
      if (both && both->explains(both->failing) &&
          (both->cost <= std::max(other->cost, next.cost) + kSameLength ||
           (start_alike(cases[other->first], sample) &&
            share_half(options_of(atoms, other->rules[0]), options_of(atoms, next.rules[0]))))) {
        both->first = other->first;
        next = std::move(*both);
        other = clusters.erase(other);
      } else {
        ++other;
      }
    }
    clusters.push_back(std::move(next));
  }
  sets.clear();
  for (Cluster& cluster : clusters) sets.push_back(std::move(cluster.failing));
  return sets;
}

std::vector<Group> inferred_groups(const std::vector<CaseResult>& cases,
                                   const std::vector<Group>& proved) {
  CaseSet explained(cases.size());
  for (const Group& group : proved) {
    for (const size_t index : group.cases) explained.insert(index);
  }
  std::map<std::string, CaseSet> kinds;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (!is_blamed(cases[i]) || explained.contains(i)) continue;
    kinds.try_emplace(failure_kind(leading_failure(cases[i])), cases.size())
        .first->second.insert(i);
  }
  if (kinds.empty()) return {};

  const std::vector<Atom> atoms = atoms_of(cases);
  std::vector<Cause> causes;
  CaseSet failed(cases.size());
  for (const auto& [kind, failing] : kinds) {
    failed = failed | failing;
    for (const CaseSet& alike :
         kind == kWrongNumbers ? split_by_symptom(cases, atoms, failing) : std::vector{failing}) {
      std::ranges::move(causes_of(cases, atoms, examples_of(cases, alike)),
                        std::back_inserter(causes));
    }
  }
  join_causes(causes, cases, atoms, examples_of(cases, failed).passing);

  std::multiset<std::string> conditions;
  for (const Cause& cause : causes) conditions.insert(either_text(ways_of(cause, atoms)));
  std::vector<Group> groups;
  for (const Cause& cause : causes) {
    Examples examples = examples_of(cases, cause.failing);
    std::vector parts{cause};
    // One failure may hide another, so it is no evidence against it. But where two then get the
    // same condition, what tells them apart says more.
    if (conditions.count(either_text(ways_of(cause, atoms))) > 1) {
      examples.passing = examples.passing | (failed - cause.failing);
      parts = causes_of(cases, atoms, examples);
    }
    for (const Cause& part : parts)
      groups.push_back(group_for(part, cases, atoms, examples.passing));
  }
  return groups;
}

// What add_neighbour() noted, as cases with no id.
std::vector<CaseResult> neighbours_of(const CaseResult& example) {
  std::vector<CaseResult> neighbours;
  const Json& evidence = example.verdict.evidence;
  if (!evidence.contains("neighbours")) return neighbours;
  for (const Json& noted : evidence["neighbours"]) {
    if (!noted.is_object() || !noted.value("set", Json()).is_object() ||
        !noted.value("ranks", Json()).is_number_integer()) {
      continue;
    }
    CaseResult& neighbour = neighbours.emplace_back(example);
    neighbour.id.clear();
    neighbour.config.update(noted["set"]);
    neighbour.ranks = noted["ranks"];
    if (noted.value("fails", Json()) != true) neighbour.outcome = Outcome::kPass;
  }
  return neighbours;
}

}  // namespace

bool finds_numbers(const Failure& failure) {
  return failure.signature.empty() && traits_of(failure.check).judges_numbers;
}

std::string failure_kind(const Failure& failure) {
  if (lacks_golden(failure)) return "no golden";
  if (!failure.outside.empty()) return failure.outside + " " + failure.signature;
  if (!failure.signature.empty()) return "crash " + failure.signature;
  return finds_numbers(failure) ? std::string(kWrongNumbers) : failure.check;
}

void add_neighbour(CaseResult& example, const CaseResult& neighbour, bool fails) {
  Json changes = Json::object();
  for (const auto& [key, value] : neighbour.config.items()) {
    if (example.config.value(key, Json()) != value) changes[key] = value;
  }
  example.verdict.evidence["neighbours"].push_back(
      {{"set", changes}, {"ranks", neighbour.ranks}, {"fails", fails}});
}

std::vector<Group> blame(const Results& results) {
  std::vector<CaseResult> with_neighbours;
  for (const CaseResult& result : results.cases)
    std::ranges::move(neighbours_of(result), std::back_inserter(with_neighbours));
  if (!with_neighbours.empty())
    with_neighbours.insert(with_neighbours.begin(), results.cases.begin(), results.cases.end());
  const std::vector<CaseResult>& cases = with_neighbours.empty() ? results.cases : with_neighbours;

  const std::vector<Group> proved = proved_groups(results.cases);
  std::vector<Group> groups = inferred_groups(cases, proved);
  for (Group& group : groups) {
    std::erase_if(group.cases, [&](size_t index) { return cases[index].id.empty(); });
    if (!group.cases.empty() && cases[group.example].id.empty()) group.example = group.cases[0];
    for (const size_t index : group.cases) group.neighbours += neighbours_of(cases[index]).size();
  }
  std::erase_if(groups, [](const Group& group) { return group.cases.empty(); });
  groups.insert(groups.begin(), proved.begin(), proved.end());
  std::stable_sort(groups.begin(), groups.end(),
                   [](const Group& a, const Group& b) { return a.cases.size() > b.cases.size(); });
  return groups;
}

}  // namespace fp8check
