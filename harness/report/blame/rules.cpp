#include "harness/report/blame/rules.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

namespace fp8check {
namespace {

constexpr size_t kLongestRule = 6;
constexpr size_t kUsualRule = 3;
constexpr size_t kMostRules = 8;
constexpr size_t kMostRivals = 5;
constexpr int kRivalMargin = kAtomCost / 4;
constexpr double kLeastFailingShare = 0.8;  // of the cases that a rule with exceptions holds for

// A rule that is being grown, with the number of failing and passing cases that it holds for.
struct Candidate {
  std::vector<size_t> atoms;
  int cost = 0;
  size_t failing = 0;
  size_t passing = 0;
  double promise = 0;
};

// Beam search for the rules with no passing case that hold for the most failing ones.
class RuleSearch {
 public:
  RuleSearch(const std::vector<Atom>& atoms, const Examples& examples)
      : atoms_(atoms), examples_(examples), all_(examples.failing | examples.passing) {
    // The work is about the same for any number of cases.
    width_ = std::clamp<size_t>(300'000 / all_.count(), 30, 300);
  }

  // Cheapest first.
  std::vector<Candidate> run(size_t longest) {
    std::vector<Candidate> beam = {
        {.failing = examples_.failing.count(), .passing = examples_.passing.count()}};
    base_rate_ = rate(beam[0]);
    for (size_t length = 1; length <= longest && !beam.empty(); ++length) {
      std::vector<Candidate> grown;
      for (const Candidate& parent : beam) grow(parent, grown);
      beam = most_promising(std::move(grown));
    }
    std::sort(best_.begin(), best_.end(), [](const Candidate& a, const Candidate& b) {
      return std::tie(a.cost, a.atoms) < std::tie(b.cost, b.atoms);
    });
    const auto same = [](const Candidate& a, const Candidate& b) { return a.atoms == b.atoms; };
    best_.erase(std::unique(best_.begin(), best_.end(), same), best_.end());
    return best_;
  }

 private:
  static double rate(const Candidate& rule) {
    return static_cast<double>(rule.failing) / static_cast<double>(rule.failing + rule.passing);
  }

  // Whether this rule, or with `extra` cost a longer one, could be the best or a rival of it.
  bool can_compete(const Candidate& rule, int extra) const {
    if (rule.failing != most_failing_) return rule.failing > most_failing_;
    return rule.cost + extra <= least_cost_ + kRivalMargin;
  }

  void grow(const Candidate& parent, std::vector<Candidate>& grown) {
    Examples within = examples_;
    for (const size_t atom : parent.atoms) {
      within = {within.failing & atoms_[atom].cases, within.passing & atoms_[atom].cases};
    }
    for (size_t atom = 0; atom < atoms_.size(); ++atom) {
      Candidate child{.cost = parent.cost + atoms_[atom].cost,
                      .failing = within.failing.common(atoms_[atom].cases)};
      if (child.failing == 0 || !can_compete(child, 0)) continue;
      child.passing = within.passing.common(atoms_[atom].cases);
      if (child.passing == parent.passing) continue;
      child.atoms = parent.atoms;
      child.atoms.insert(std::lower_bound(child.atoms.begin(), child.atoms.end(), atom), atom);
      child.promise = static_cast<double>(child.failing) * std::log(rate(child) / base_rate_);
      if (child.passing == 0) {
        keep(std::move(child));
      } else {
        grown.push_back(std::move(child));
      }
    }
  }

  void keep(Candidate rule) {
    if (rule.failing > most_failing_) best_.clear();
    least_cost_ = best_.empty() ? rule.cost : std::min(least_cost_, rule.cost);
    most_failing_ = rule.failing;
    best_.push_back(std::move(rule));
  }

  std::vector<Candidate> most_promising(std::vector<Candidate> grown) const {
    std::erase_if(grown, [&](const Candidate& rule) { return !can_compete(rule, kAtomCost); });
    std::sort(grown.begin(), grown.end(), [](const Candidate& a, const Candidate& b) {
      return std::tie(b.promise, a.cost, a.atoms) < std::tie(a.promise, b.cost, b.atoms);
    });
    const auto same = [](const Candidate& a, const Candidate& b) { return a.atoms == b.atoms; };
    grown.erase(std::unique(grown.begin(), grown.end(), same), grown.end());
    grown.resize(std::min(grown.size(), width_));
    return grown;
  }

  const std::vector<Atom>& atoms_;
  const Examples& examples_;
  CaseSet all_;
  size_t width_;
  double base_rate_ = 0;
  std::vector<Candidate> best_;
  size_t most_failing_ = 0;
  int least_cost_ = 0;
};

CaseSet cases_of(const std::vector<Atom>& atoms, const std::vector<size_t>& rule) {
  CaseSet cases = atoms[rule[0]].cases;
  for (const size_t atom : rule) cases = cases & atoms[atom].cases;
  return cases;
}

std::optional<Rule> best_rule(const std::vector<Atom>& atoms, const Examples& examples,
                              size_t longest) {
  const std::vector<Candidate> found = RuleSearch(atoms, examples).run(longest);
  if (found.empty()) return std::nullopt;
  Rule rule{found[0].atoms, cases_of(atoms, found[0].atoms), found[0].cost};
  for (size_t i = 1; i < found.size() && rule.rivals.size() < kMostRivals; ++i) {
    if (found[i].cost > rule.cost + kRivalMargin) break;
    if ((cases_of(atoms, found[i].atoms) & examples.failing) == (rule.cases & examples.failing)) {
      rule.rivals.push_back(found[i].atoms);
    }
  }
  return rule;
}

// The rule that holds for all of `failing` and, atom by atom, for the fewest passing cases.
Rule enclosing_rule(const std::vector<Atom>& atoms, const CaseSet& failing,
                    const CaseSet& passing) {
  Rule rule{.cases = failing | passing};
  const size_t wanted = failing.count();
  while (rule.atoms.size() < kLongestRule) {
    const CaseSet left = rule.cases & passing;
    std::optional<std::tuple<size_t, int, size_t>> best;  // passing cases, cost, atom
    for (size_t i = 0; i < atoms.size(); ++i) {
      if (atoms[i].cases.common(failing) < wanted) continue;
      const std::tuple<size_t, int, size_t> next{atoms[i].cases.common(left), atoms[i].cost, i};
      if (std::get<0>(next) < left.count() && (!best || next < *best)) best = next;
    }
    if (!best) break;
    const size_t atom = std::get<2>(*best);
    rule.cases = rule.atoms.empty() ? atoms[atom].cases : rule.cases & atoms[atom].cases;
    rule.atoms.push_back(atom);
    rule.cost += atoms[atom].cost;
  }
  std::sort(rule.atoms.begin(), rule.atoms.end());
  return rule;
}

// In nats: what it takes to write a rule down, and to list the passing cases that it holds for.
double description_length(const Rule& rule, size_t atom_count, const Examples& examples) {
  const size_t failing = rule.cases.common(examples.failing);
  const size_t passing = rule.cases.common(examples.passing);
  double length = std::log(static_cast<double>(atom_count)) * rule.cost / kAtomCost;
  for (size_t i = 1; i <= passing; ++i) {
    length += std::log(static_cast<double>(failing + i) / static_cast<double>(i));
  }
  return length;
}

bool has_few_exceptions(const Rule& rule, const Examples& examples) {
  const size_t failing = rule.cases.common(examples.failing);
  const size_t judged = failing + rule.cases.common(examples.passing);
  return static_cast<double>(failing) >= kLeastFailingShare * static_cast<double>(judged);
}

// A fault that spares a few of its cases is carved into several rules. This joins two of them.
bool join_two(std::vector<Rule>& rules, const std::vector<Atom>& atoms, const Examples& examples) {
  const auto length = [&](const Rule& rule) {
    return description_length(rule, atoms.size(), examples);
  };
  for (size_t i = 0; i < rules.size(); ++i) {
    for (size_t j = i + 1; j < rules.size(); ++j) {
      const CaseSet failing = (rules[i].cases | rules[j].cases) & examples.failing;
      Rule joined = enclosing_rule(atoms, failing, examples.passing);
      if (joined.atoms.empty() || !has_few_exceptions(joined, {failing, examples.passing}) ||
          length(joined) >= length(rules[i]) + length(rules[j])) {
        continue;
      }
      rules[i] = std::move(joined);
      rules.erase(rules.begin() + static_cast<std::ptrdiff_t>(j));
      return true;
    }
  }
  return false;
}

void drop_redundant(std::vector<Rule>& rules, const CaseSet& failing) {
  for (size_t i = rules.size(); i-- > 0;) {
    if (explained_only_by(rules, i, failing).empty())
      rules.erase(rules.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

// A comparison that holds nearly everywhere, such as `preset != 'mixed'`, only lists exceptions.
void drop_exceptions(Rule& rule, const std::vector<Atom>& atoms, const Examples& examples) {
  constexpr double kNearlyAll = 0.85;
  const CaseSet all = examples.failing | examples.passing;
  for (size_t i = rule.atoms.size(); i-- > 0 && rule.atoms.size() > 1;) {
    const Atom& dropped = atoms[rule.atoms[i]];
    if (!dropped.text.starts_with(dropped.key + " != ") ||
        static_cast<double>(dropped.cases.common(all)) <
            kNearlyAll * static_cast<double>(all.count()))
      continue;
    Rule wider{.atoms = rule.atoms, .cost = rule.cost - dropped.cost};
    std::erase(wider.atoms, rule.atoms[i]);
    wider.cases = cases_of(atoms, wider.atoms);
    if (has_few_exceptions(wider, examples) && description_length(wider, atoms.size(), examples) <
                                                   description_length(rule, atoms.size(), examples))
      rule = std::move(wider);
  }
}

// An early rule may have bent itself to take in failures that a later one explains anyway.
void refit(std::vector<Rule>& rules, const std::vector<Atom>& atoms, const Examples& examples) {
  for (size_t i = 0; i + 1 < rules.size(); ++i) {
    const CaseSet own = explained_only_by(rules, i, examples.failing);
    if (own.empty()) continue;
    std::optional<Rule> better = best_rule(atoms, {own, examples.passing}, rules[i].atoms.size());
    if (better && (own - better->cases).empty() && better->cost <= rules[i].cost)
      rules[i] = std::move(*better);
  }
}

struct Cover {
  std::vector<Rule> rules;
  CaseSet uncovered;
  int cost = 0;
  size_t longest = 0;
};

// Takes the rule that explains the most, again and again.
Cover greedy_cover(const std::vector<Atom>& atoms, const Examples& examples, size_t longest) {
  Cover cover{.uncovered = examples.failing};
  while (!cover.uncovered.empty() && !examples.passing.empty() && cover.rules.size() < kMostRules) {
    std::optional<Rule> rule = best_rule(atoms, {cover.uncovered, examples.passing}, longest);
    if (!rule) break;
    cover.uncovered = cover.uncovered - rule->cases;
    cover.rules.push_back(std::move(*rule));
  }
  if (cover.uncovered.empty()) refit(cover.rules, atoms, examples);
  for (const Rule& rule : cover.rules) {
    cover.cost += rule.cost;
    cover.longest = std::max(cover.longest, rule.atoms.size());
  }
  return cover;
}

// A long rule may owe its length to a few cases that a second rule would describe more briefly.
Cover cheapest_cover(const std::vector<Atom>& atoms, const Examples& examples) {
  Cover best = greedy_cover(atoms, examples, kLongestRule);
  if (!best.uncovered.empty() || best.rules.size() < 2) return best;
  for (size_t longest = kUsualRule; longest < best.longest; ++longest) {
    Cover other = greedy_cover(atoms, examples, longest);
    if (other.uncovered.empty() && other.cost < best.cost) best = std::move(other);
  }
  return best;
}

}  // namespace

std::vector<Rule> find_rules(const std::vector<Atom>& atoms, const Examples& examples) {
  Cover cover = cheapest_cover(atoms, examples);
  std::vector<Rule> rules = std::move(cover.rules);
  if (!cover.uncovered.empty()) {
    // Scattered failures: rules that each explain a few would only mislead.
    Rule whole = enclosing_rule(atoms, examples.failing, examples.passing);
    std::erase_if(rules, [&](const Rule& rule) {
      return rule.cases.common(examples.failing) * kMostRules < examples.failing.count();
    });
    if (!whole.atoms.empty() && rules.empty()) return {whole};
  }
  while (join_two(rules, atoms, examples)) drop_redundant(rules, examples.failing);
  for (Rule& rule : rules) drop_exceptions(rule, atoms, examples);
  drop_redundant(rules, examples.failing);
  return rules;
}

CaseSet explained_only_by(const std::vector<Rule>& rules, size_t index, const CaseSet& failing) {
  CaseSet own = rules[index].cases & failing;
  for (size_t other = 0; other < rules.size(); ++other) {
    if (other != index) own = own - rules[other].cases;
  }
  return own;
}

Strings terms_of(const std::vector<Atom>& atoms, const std::vector<size_t>& rule) {
  Strings terms;
  for (const size_t atom : rule) terms.push_back(atoms[atom].text);
  return terms;
}

std::string either_text(const std::vector<Strings>& ways) {
  Strings common = ways.at(0);
  for (const Strings& way : ways)
    std::erase_if(common, [&](const std::string& term) { return !is_in(term, way); });
  Strings branches;
  for (Strings way : ways) {
    std::erase_if(way, [&](const std::string& term) { return is_in(term, common); });
    if (way.empty()) return common.empty() ? "true" : join(common, " and ");
    branches.push_back(join(way, " and "));
  }
  const std::string either = join(branches, " or ");
  return common.empty() ? either : join(common, " and ") + " and (" + either + ")";
}

}  // namespace fp8check
