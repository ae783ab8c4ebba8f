#include "harness/plan/compared_keys.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/plan/resolve.h"

namespace fp8check {
namespace {

constexpr const char* kNeverReset = "no baseline or twin resets it";

// Whether the case spreads its work by this key.
bool is_parallel(const Case& subject, const std::string& key) {
  const Json& value = subject.config[key];
  const std::optional<int64_t> size = parse_integer(value_text(value));
  if (rank_sources(subject.file->trainer).contains(key))
    return size ? *size > 1 : subject.ranks > 1;
  if (size.value_or(0) <= 1) return false;
  const auto names_axis = [](const std::string& name) {
    return !parallel_axis_named(name).empty();
  };
  const Key* declared = subject.file->keys.find(key);
  return names_axis(key) ||
         (declared != nullptr && std::ranges::any_of(declared->aliases, names_axis));
}

bool would_change(const ResetRule& rule, const Case& subject, const std::string& key) {
  const Json& plain = rule.set.literal_of(key);
  return subject.config.contains(key) &&
         (plain.is_null() || value_text(plain) != value_text(subject.config[key]));
}

// A key at its default that the rule works out from others is no option of this case.
bool is_only_adjusted(const ResetRule& rule, const Case& subject, const std::string& key) {
  const Key* declared = subject.file->keys.find(key);
  return rule.set.literal_of(key).is_null() && declared != nullptr &&
         declared->default_value == subject.config[key];
}

// Empty where there is nothing to say.
std::string why_left_out(const Case& subject, const Scope& scope, const std::string& key) {
  const std::vector<const ResetRule*> rules = subject.file->trainer.rules_that_reset(key);
  if (rules.empty()) return is_parallel(subject, key) ? kNeverReset : "";
  if (std::ranges::any_of(rules, [&](const ResetRule* rule) { return rule->when.holds(scope); }))
    return "";
  const ResetRule& rule = *rules.front();
  if (!would_change(rule, subject, key) || is_only_adjusted(rule, subject, key)) return "";
  return !rule.reason.empty()
             ? rule.reason
             : fmt::format("the manifest compares it only where `{}`", rule.when.text());
}

}  // namespace

ComparedKeys compared_keys(const Case& subject, const DeviceChoice& choice, KeyRoutes& routes) {
  const CaseFile& file = *subject.file;
  ComparedKeys keys;
  if (!file.compares) return keys;
  std::set<std::string> changed;
  const auto changed_by = [&](const std::vector<ResetRule>& rules) -> std::optional<Strings> {
    const Config other = reset_case(subject, rules, choice).config;
    if (other == subject.config) return std::nullopt;
    const Strings own = routes.differences(subject, other, choice);
    changed.insert(own.begin(), own.end());
    return own;
  };
  keys.baseline = changed_by(file.trainer.baseline);
  keys.twin = changed_by(file.trainer.twin);
  const Scope scope{subject.config, &choice.context, &file.keys};
  for (const auto& entry : subject.config.items()) {
    if (changed.contains(entry.key())) continue;
    const std::string why = why_left_out(subject, scope, entry.key());
    if (!why.empty()) keys.left_out[entry.key()] = why;
  }
  return keys;
}

void require_parallel_axes_reset(const Case& subject, bool golden_flag_is_off) {
  const CaseFile& file = *subject.file;
  if (!file.compares) return;
  Problems problems;
  for (const auto& entry : subject.config.items()) {
    const std::string& key = entry.key();
    // One that `config` fixes is the setting in which the file compares other keys.
    const bool is_fixed = !file.varies(key) && file.config.value(key, Json()) == entry.value();
    if (is_fixed || !is_parallel(subject, key) || !file.trainer.rules_that_reset(key).empty())
      continue;
    problems.add(
        place_of_key(subject, key),
        fmt::format("nothing would compare `{}`: {}, and {}", key, kNeverReset,
                    golden_flag_is_off ? "--no-golden is given" : "the file has no goldens"),
        fmt::format("add `{}: 1` to the `set` of the manifest's `baseline`; for a crash test, put "
                    "`compare: off` in the case file",
                    key));
  }
  problems.throw_if_any();
}

Variables varied_keys(const CaseFile& file) {
  Variables keys;
  for (const auto& [key, where] : file.places) {
    if (!file.varies(key) || is_in(key, harness_keys()) || file.values_of(key).size() < 2) continue;
    keys[key] = file.trainer.rules_that_reset(key).empty()
                    ? kNeverReset
                    : "no case that passed differs from its baseline or twin in it";
  }
  return keys;
}

bool may_be_compared(const Case& subject) {
  const auto changes_it = [&](const ResetRule& rule) {
    return std::ranges::any_of(
        rule.set.keys(), [&](const std::string& key) { return would_change(rule, subject, key); });
  };
  const Manifest& manifest = subject.file->trainer;
  return std::ranges::any_of(manifest.baseline, changes_it) ||
         std::ranges::any_of(manifest.twin, changes_it);
}

}  // namespace fp8check
