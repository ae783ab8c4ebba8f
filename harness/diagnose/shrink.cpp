#include "harness/diagnose/shrink.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/diagnose/moves.h"
#include "harness/report/blame/rules.h"

namespace fp8check {
namespace {

constexpr size_t kMostValuesTried = 10;
constexpr size_t kPlainKeysValuesTried = 2;

// The plainest comparison on `key` that holds for the failing values and not for the others.
std::string separating_text(const std::string& key,
                            const std::vector<std::pair<Json, Recurrence>>& answers) {
  std::vector<CaseResult> rows;
  Examples examples{CaseSet(answers.size()), CaseSet(answers.size())};
  Strings failing;
  for (const auto& [value, answer] : answers) {
    (answer == Recurrence::kFree ? examples.passing : examples.failing).insert(rows.size());
    rows.push_back({.config = {{key, value}}});
    if (answer != Recurrence::kFree) failing.push_back(expression_literal(value, {key}));
  }
  const std::vector<Atom> atoms = atoms_of(rows);
  for (const Atom& atom : atoms) {  // the other comparisons have opposites among the atoms
    if (atom.cases == examples.passing && atom.text.starts_with(key + " has "))
      return "not " + atom.text;
  }
  const std::vector<Rule> rules = find_rules(atoms, examples);
  if (rules.size() == 1 && rules[0].cases == examples.failing)
    return rule_text(atoms, rules[0].atoms);
  return fmt::format("{} in [{}]", key, join(failing, ", "));
}

bool is_simpler(const Case& subject, const std::string& key, const Json& value) {
  const std::vector<Json> simpler = simpler_values(subject, key);
  return is_in(value, simpler);
}

std::optional<Case> with_value(const Case& subject, const std::string& key, const Json& value) {
  return (is_simpler(subject, key, value) ? moved : moved_with_room)(subject, key, value);
}

// The first value at which the failure is gone.
std::optional<Json> freeing_value(const std::vector<std::pair<Json, Recurrence>>& answers) {
  for (const auto& [value, answer] : answers) {
    if (answer == Recurrence::kFree) return std::optional<Json>(std::in_place, value);
  }
  return std::nullopt;
}

}  // namespace

Shrinker::Shrinker(Case failing, Oracle oracle, Listener listener, size_t budget)
    : original_(std::move(failing)),
      current_(original_),
      oracle_(std::move(oracle)),
      listener_(std::move(listener)),
      budget_(budget) {
  known_[current_.config] = Recurrence::kSame;
}

void Shrinker::run() {
  simplify_all(option_keys(current_));
  // Before sizes fall, since a tiny model leaves few other values valid.
  find_trigger();
  // Fewer layers or steps may free an option, such as the step at which to resume.
  while (simplify_all(size_keys(current_)) && simplify_all(option_keys(current_))) {
  }
}

Case Shrinker::smallest() const {
  return with_shortest_id(current_);
}

std::vector<Recurrence> Shrinker::ask(const std::vector<Case>& cases) {
  std::vector<Case> fresh;
  for (const Case& subject : cases) {
    if (!known_.try_emplace(subject.config, Recurrence::kUnknown).second) continue;
    ran_out_ = ran_out_ || experiments_ == budget_;
    if (ran_out_) continue;
    ++experiments_;
    fresh.push_back(subject);
  }
  if (!fresh.empty()) {
    const std::vector<Recurrence> replies = oracle_(fresh);
    for (size_t i = 0; i < fresh.size(); ++i) known_[fresh[i].config] = replies[i];
  }
  std::vector<Recurrence> answers;
  answers.reserve(cases.size());
  for (const Case& subject : cases) answers.push_back(known_[subject.config]);
  return answers;
}

bool Shrinker::simplify(const std::string& key) {
  for (const Json& value : simpler_values(current_, key)) {
    const std::optional<Case> candidate = moved(current_, key, value);
    if (!candidate || ask({*candidate})[0] != Recurrence::kSame) continue;
    listener_(current_, *candidate);
    current_ = *candidate;
    return true;
  }
  return false;
}

// Until every key was tried in vain since the last success.
bool Shrinker::simplify_all(const Strings& keys) {
  bool changed = false;
  for (size_t i = 0, in_vain = 0; in_vain < keys.size(); i = (i + 1) % keys.size()) {
    const bool simpler = simplify(keys[i]);
    in_vain = simpler ? 0 : in_vain + 1;
    changed = changed || simpler;
  }
  return changed;
}

std::map<std::string, Shrinker::Answers> Shrinker::vary(const Strings& keys,
                                                        size_t values_of_each) {
  std::vector<Case> cases;
  Settings changes;
  for (const std::string& key : keys) {
    size_t taken = 0;
    for (const Json& value : other_values(current_, key)) {
      const std::optional<Case> other = with_value(current_, key, value);
      if (!other) continue;
      if (++taken > values_of_each) break;
      cases.push_back(*other);
      changes.emplace_back(key, value);
    }
  }
  std::map<std::string, Answers> answers;
  ask(cases);  // side by side
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto& [key, value] = changes[i];
    if (const Recurrence answer = answer_for(key, cases[i]); answer != Recurrence::kUnknown)
      answers[key].emplace_back(value, answer);
  }
  return answers;
}

// A pass is laid on `key` only if what changed with it does not pass by itself. That cannot be
// tried where they go together: `sp` needs `tp`, so both belong to the trigger.
Recurrence Shrinker::answer_for(const std::string& key, const Case& other) {
  const Recurrence answer = ask({other})[0];
  if (answer != Recurrence::kFree) return answer;
  const std::optional<Case> rest = moved(other, key, current_.config[key]);
  Config wanted = other.config;
  wanted[key] = current_.config[key];
  if (is_simpler(current_, key, other.config[key]) || !rest || rest->config != wanted)
    return answer;
  return ask({*rest})[0] == Recurrence::kFree ? Recurrence::kUnknown : answer;
}

// Simplifying can leave a fault so faint that any change of the numbers hides it.
bool Shrinker::frees_original(const std::string& key, const Json& value) {
  const std::optional<Case> other = with_value(original_, key, value);
  if (!other) return true;
  const Recurrence answer = ask({*other})[0];
  return answer == Recurrence::kFree || answer == Recurrence::kUnknown;
}

void Shrinker::leave_undecided(const std::string& key) {
  undecided_.push_back(key + "=" + value_text(current_.config[key]));
}

// Several axes split the tokens, and a fault of one is often a fault of the others.
std::string Shrinker::with_other_axes(const std::string& key, const std::string& comparison) {
  Strings ways{comparison};
  if (comparison != key + " > 1") return comparison;
  for (const auto& [axis, other] : with_ranks_elsewhere(current_, key)) {
    if (ask({other})[0] == Recurrence::kSame) ways.push_back(axis + " > 1");
  }
  return ways.size() > 1 ? fmt::format("({})", join(ways, " or ")) : comparison;
}

void Shrinker::find_trigger() {
  // An option at its plain value may be needed as well: a fault of one path only.
  Strings needed, plain;
  for (const std::string& key : option_keys(current_)) {
    if (!simpler_values(current_, key).empty()) {
      needed.push_back(key);
    } else if (is_varied(*current_.file, key) || !current_.config[key].is_string()) {
      plain.push_back(key);
    }
  }
  for (const auto& [key, answers] : vary(plain, kPlainKeysValuesTried)) {
    const std::optional<Json> value = freeing_value(answers);
    if (value && frees_original(key, *value)) {
      needed.push_back(key);
    } else if (value) {
      leave_undecided(key);
    }
  }
  std::map<std::string, Answers> answers = vary(needed, kMostValuesTried);
  for (const std::string& key : needed) {
    answers[key].emplace_back(current_.config[key], Recurrence::kSame);
    const std::optional<Json> value = freeing_value(answers[key]);
    // A number stays: the original may have a second size that leads to the same fault.
    if (value && (value->is_number() || frees_original(key, *value))) {
      trigger_.push_back(with_other_axes(key, separating_text(key, answers[key])));
    } else {
      leave_undecided(key);
    }
  }
}

}  // namespace fp8check
