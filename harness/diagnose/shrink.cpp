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
  // Also where no larger value gave an answer: `== 2` would say that those are free of it.
  const auto fails_above_one = [](const auto& each) {
    const auto& [value, answer] = each;
    return value.is_number_integer() && (answer == Recurrence::kFree ? value == 1 : value > 1);
  };
  if (std::ranges::all_of(answers, fails_above_one)) return key + " > 1";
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
    return either_text({terms_of(atoms, rules[0].atoms)});
  return fmt::format("{} in [{}]", key, join(failing, ", "));
}

bool is_simpler(const Case& subject, const std::string& key, const Json& value) {
  const std::vector<Json> simpler = simpler_values(subject, key);
  return is_in(value, simpler);
}

std::optional<Case> with_value(const Case& subject, const std::string& key, const Json& value) {
  return (is_simpler(subject, key, value) ? moved : moved_with_room)(subject, key, value);
}

// The first of the other values that are valid.
Settings changes_of(const Case& subject, const std::string& key, size_t most) {
  Settings changes;
  for (const Json& value : other_values(subject, key)) {
    if (changes.size() < most && with_value(subject, key, value)) changes.emplace_back(key, value);
  }
  return changes;
}

// The first value at which the failure is gone.
std::optional<Json> freeing_value(const std::vector<std::pair<Json, Recurrence>>& answers) {
  for (const auto& [value, answer] : answers) {
    if (answer == Recurrence::kFree) return std::optional<Json>(std::in_place, value);
  }
  return std::nullopt;
}

}  // namespace

Shrinker::Shrinker(Case failing, Oracle oracle, size_t budget, Listener listener)
    : original_(std::move(failing)),
      current_(original_),
      oracle_(std::move(oracle)),
      listener_(std::move(listener)),
      budget_(budget) {
  known_[current_.config] = Recurrence::kSame;
}

void Shrinker::reduce_sizes() {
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
    if (listener_) listener_(current_, *candidate);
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

// Most changes leave the failure as it is, so they are tried together. One may open another way to
// the fault and so hide its neighbour, so each is tried twice, with other neighbours.
Settings Shrinker::suspects_among(const Case& from, Settings changes) {
  const std::vector<Settings> first = packed(from, changes, {});
  Settings suspects = suspects_in(from, first);
  std::erase_if(changes, [&](const auto& change) { return is_in(change, suspects); });
  std::ranges::move(suspects_in(from, packed(from, changes, first)), std::back_inserter(suspects));
  return suspects;
}

// A pack that does not fail is halved.
Settings Shrinker::suspects_in(const Case& from, std::vector<Settings> packs) {
  Settings suspects;
  while (!packs.empty()) {
    std::vector<Case> cases;
    std::vector<bool> is_valid;
    for (const Settings& pack : packs) {
      std::optional<Case> other = moved_together(from, pack);
      is_valid.push_back(other.has_value());
      if (other) cases.push_back(*std::move(other));
    }
    const std::vector<Recurrence> answers = ask(cases);
    auto answer = answers.begin();
    std::vector<Settings> halves;
    for (size_t i = 0; i < packs.size(); ++i) {
      if (is_valid[i] && *answer++ == Recurrence::kSame) continue;
      const Settings& pack = packs[i];
      if (pack.size() == 1) {
        suspects.push_back(pack[0]);
        continue;
      }
      const auto middle = pack.begin() + std::ssize(pack) / 2;
      halves.emplace_back(pack.begin(), middle);
      halves.emplace_back(middle, pack.end());
    }
    packs = std::move(halves);
  }
  return suspects;
}

// A fault of one path only needs its option to stay off.
Strings Shrinker::needed_at_plain_values(const Strings& keys) {
  Settings of_smallest, of_original;
  for (const std::string& key : keys) {
    const Settings changes = changes_of(current_, key, kPlainKeysValuesTried);
    std::ranges::copy(changes, std::back_inserter(of_smallest));
    // The smallest case may lack what the option needs, as `fp8_param_gather` needs `fp8`.
    if (changes.empty() && original_.config[key] == current_.config[key])
      std::ranges::copy(changes_of(original_, key, 1), std::back_inserter(of_original));
  }
  std::set<std::string> needed;
  const auto screen = [&](const Case& from, const Settings& changes) {
    for (const auto& [key, value] : suspects_among(from, changes)) {
      if (!needed.contains(key) && answer_for(from, key, value) == Recurrence::kFree)
        needed.insert(key);
    }
  };
  screen(current_, of_smallest);
  screen(original_, of_original);
  return {needed.begin(), needed.end()};
}

std::map<std::string, Shrinker::Answers> Shrinker::vary(const Strings& keys) {
  std::vector<Case> cases;
  std::vector<std::pair<const Case*, Settings::value_type>> changes;
  for (const std::string& key : keys) {
    const bool can_vary = !changes_of(current_, key, 1).empty();
    const Case& from =
        can_vary || original_.config[key] != current_.config[key] ? current_ : original_;
    for (const auto& change : changes_of(from, key, kMostValuesTried)) {
      cases.push_back(*with_value(from, key, change.second));
      changes.emplace_back(&from, change);
    }
  }
  ask(cases);  // side by side
  std::map<std::string, Answers> answers;
  for (const auto& [from, change] : changes) {
    const auto& [key, value] = change;
    if (const Recurrence answer = answer_for(*from, key, value); answer != Recurrence::kUnknown)
      answers[key].emplace_back(value, answer);
  }
  return answers;
}

// A pass is laid on `key` only if what changed with it does not pass by itself. That cannot be
// tried where they go together: `sp` needs `tp`, so both belong to the trigger.
Recurrence Shrinker::answer_for(const Case& from, const std::string& key, const Json& value) {
  const Case other = *with_value(from, key, value);
  const Recurrence answer = ask({other})[0];
  Config wanted = other.config;
  wanted[key] = from.config[key];
  // It may be another fault, which the other changes let in.
  if (answer == Recurrence::kElsewhere && wanted != from.config) return Recurrence::kUnknown;
  if (answer != Recurrence::kFree) return answer;
  const std::optional<Case> rest = moved(other, key, from.config[key]);
  if (is_simpler(from, key, value) || !rest || rest->config != wanted) return answer;
  return ask({*rest})[0] == Recurrence::kFree ? Recurrence::kUnknown : answer;
}

// Simplifying can leave a fault so faint that any change of the numbers hides it.
bool Shrinker::frees_original(const std::string& key, const Json& value) {
  const std::optional<Case> other = with_value(original_, key, value);
  if (!other) return true;
  const Recurrence answer = ask({*other})[0];
  return answer == Recurrence::kFree || answer == Recurrence::kUnknown;
}

// The smallest case may give no answer without the option, where the original does.
void Shrinker::ask_original_if_open(const std::string& key, Answers& answers) {
  const std::vector<Json> simpler = simpler_values(current_, key);
  if (simpler.empty() || freeing_value(answers) || !with_value(original_, key, simpler[0])) return;
  const auto is_plain = [&](const auto& answer) { return answer.first == simpler[0]; };
  if (std::ranges::none_of(answers, is_plain) &&
      answer_for(original_, key, simpler[0]) == Recurrence::kFree) {
    answers.emplace_back(simpler[0], Recurrence::kFree);
  }
}

// Whether it also fails without an option that the trigger needs, and so by another fault.
bool Shrinker::fails_anyway(const Case& other, const Strings& needed) {
  for (const std::string& key : needed) {
    const std::vector<Json> simpler = simpler_values(other, key);
    if (simpler.empty() || sets_ranks(*other.file, key)) continue;
    const std::optional<Case> without = moved(other, key, simpler[0]);
    const std::optional<Case> control = moved(current_, key, simpler[0]);
    if (without && control && ask({*control})[0] == Recurrence::kFree)
      return ask({*without})[0] == Recurrence::kSame;
  }
  return false;
}

// Several axes split the tokens, and a fault of one is often a fault of the others.
std::string Shrinker::with_other_axes(const std::string& key, const std::string& comparison,
                                      const Strings& needed) {
  Strings ways{comparison};
  if (comparison != key + " > 1") return comparison;
  for (const auto& [axis, other] : with_ranks_elsewhere(current_, key)) {
    if (ask({other})[0] == Recurrence::kSame && !fails_anyway(other, needed))
      ways.push_back(axis + " > 1");
  }
  return ways.size() > 1 ? fmt::format("({})", join(ways, " or ")) : comparison;
}

void Shrinker::decide(const std::string& key, Answers answers, const Strings& needed) {
  ask_original_if_open(key, answers);
  answers.emplace_back(current_.config[key], Recurrence::kSame);
  const std::optional<Json> value = freeing_value(answers);
  // A number that could not fall stays: the original may have a second that leads to the fault.
  const bool is_raised = value && value->is_number() && !simpler_values(current_, key).empty();
  if (value && (is_raised || frees_original(key, *value))) {
    trigger_.push_back(with_other_axes(key, separating_text(key, answers), needed));
    return;
  }
  undecided_.push_back(key + "=" + value_text(current_.config[key]));
  if (value) terms_of_smallest_.push_back(separating_text(key, answers));
}

void Shrinker::find_trigger(const Strings& kept) {
  current_ = original_;
  trigger_.clear();
  undecided_.clear();
  terms_of_smallest_.clear();
  Strings free_keys = option_keys(current_);
  std::erase_if(free_keys, [&](const std::string& key) { return is_in(key, kept); });
  simplify_all(free_keys);
  Strings needed, plain;
  for (const std::string& key : option_keys(current_)) {
    if (!simpler_values(current_, key).empty()) {
      needed.push_back(key);
    } else if (is_varied(*current_.file, key) || !current_.config[key].is_string()) {
      plain.push_back(key);
    }
  }
  std::ranges::move(needed_at_plain_values(plain), std::back_inserter(needed));
  std::map<std::string, Answers> answers = vary(needed);
  for (const std::string& key : needed) decide(key, answers[key], needed);
}

}  // namespace fp8check
