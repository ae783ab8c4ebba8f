#include "harness/report/blame/causes.h"

#include <algorithm>
#include <optional>

#include "harness/checks/traits.h"
#include "harness/report/blame.h"
#include "harness/report/blame/symptom.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

// With so many times fewer cases, a crash is rather a variant of a failure than a fault beside it.
constexpr size_t kMinority = 4;

int cost_of(const Cause& cause) {
  int cost = 0;
  for (const Rule& rule : cause.rules) cost += rule.cost;
  return cost;
}

size_t shared_options(const Strings& a, const Strings& b) {
  return std::ranges::count_if(a, [&](const std::string& option) { return is_in(option, b); });
}

class Joiner {
 public:
  Joiner(const std::vector<CaseResult>& cases, const std::vector<Atom>& atoms,
         const CaseSet& passing)
      : cases_(cases), atoms_(atoms), passing_(passing) {}

  // The rules of both as one cause, if they are one.
  std::optional<std::vector<Rule>> rules_of_both(const Cause& large, const Cause& small) const {
    const CaseResult& one = cases_[large.example];
    const CaseResult& other = cases_[small.example];
    if (!has_condition(large) || !has_condition(small) || are_unlike(one, other))
      return std::nullopt;
    if (failure_kind(leading_failure(one)) != failure_kind(leading_failure(other))) {
      if (kMinority * small.failing.count() > large.failing.count()) return std::nullopt;
      if (auto joint = one_rule_for(large, small, cost_of(large))) return joint;
      const bool is_foretold = (small.failing - large.rules[0].cases).empty();
      return is_foretold ? std::optional(large.rules) : std::nullopt;
    }
    if (auto joint = one_rule_for(large, small, cost_of(large) + cost_of(small) - 1)) return joint;
    if (!is_other_way(large, small)) return std::nullopt;
    std::vector<Rule> ways = large.rules;
    ways.insert(ways.end(), small.rules.begin(), small.rules.end());
    return ways;
  }

 private:
  bool has_condition(const Cause& cause) const {
    return !cause.rules[0].atoms.empty() && !lacks_golden(leading_failure(cases_[cause.example]));
  }

  // One that names none of their keys, such as `dp == 1`, would only say what both lack.
  std::optional<std::vector<Rule>> one_rule_for(const Cause& a, const Cause& b, int most) const {
    if (shared_keys(a.rules[0], b.rules[0]) == 0) return std::nullopt;
    const CaseSet failing = a.failing | b.failing;
    std::vector<Rule> joint = find_rules(atoms_, {failing, passing_});
    if (joint.size() != 1 || !(failing - joint[0].cases).empty() || joint[0].cost > most ||
        shared_keys(joint[0], a.rules[0]) == 0 || shared_keys(joint[0], b.rules[0]) == 0) {
      return std::nullopt;
    }
    return joint;
  }

  size_t shared_keys(const Rule& a, const Rule& b) const {
    return shared_options(options_of(atoms_, a), options_of(atoms_, b));
  }

  // The same options at other values, and the same check; or half of them, and the same start.
  bool is_other_way(const Cause& large, const Cause& small) const {
    const CaseResult& one = cases_[large.example];
    const CaseResult& other = cases_[small.example];
    const Rule& way = small.rules[0];
    return std::ranges::any_of(large.rules, [&](const Rule& rule) {
      if (start_alike(one, other))
        return share_half(options_of(atoms_, way), options_of(atoms_, rule));
      return shared_keys(way, rule) >= std::min(way.atoms.size(), rule.atoms.size()) &&
             symptom_of(one).check == symptom_of(other).check;
    });
  }

  const std::vector<CaseResult>& cases_;
  const std::vector<Atom>& atoms_;
  const CaseSet& passing_;
};

bool join_a_pair(std::vector<Cause>& causes, const Joiner& joiner) {
  std::ranges::stable_sort(causes, std::greater(),
                           [](const Cause& cause) { return cause.failing.count(); });
  for (auto large = causes.begin(); large != causes.end(); ++large) {
    for (auto small = large + 1; small != causes.end(); ++small) {
      std::optional<std::vector<Rule>> rules = joiner.rules_of_both(*large, *small);
      if (!rules) continue;
      large->failing = large->failing | small->failing;
      large->rules = *std::move(rules);
      causes.erase(small);
      return true;
    }
  }
  return false;
}

}  // namespace

Strings options_of(const std::vector<Atom>& atoms, const Rule& rule) {
  Strings options;
  for (const size_t atom : rule.atoms) options.push_back(atoms[atom].option);
  return options;
}

bool share_half(const Strings& a, const Strings& b) {
  const size_t shared = shared_options(a, b);
  return shared > 0 && 2 * shared >= std::min(a.size(), b.size());
}

bool start_alike(const CaseResult& a, const CaseResult& b) {
  const Symptom one = symptom_of(a);
  const Symptom other = symptom_of(b);
  if (leading_failure(a).tensor.empty() || one.check != other.check) return false;
  // A comparison's words are the same for any fault.
  const std::string words = words_of(leading_failure(a));
  return one.place == other.place || (!traits_of(one.check).compares() && !words.empty() &&
                                      words == words_of(leading_failure(b)));
}

bool are_unlike(const CaseResult& a, const CaseResult& b) {
  const Symptom one = symptom_of(a);
  const Symptom other = symptom_of(b);
  return one.place != other.place && one.size && other.size &&
         std::abs(*one.size - *other.size) > 1;
}

void join_causes(std::vector<Cause>& causes, const std::vector<CaseResult>& cases,
                 const std::vector<Atom>& atoms, const CaseSet& passing) {
  const Joiner joiner(cases, atoms, passing);
  while (join_a_pair(causes, joiner)) {
  }
}

}  // namespace fp8check
