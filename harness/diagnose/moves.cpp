#include "harness/diagnose/moves.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace fp8check {
namespace {

constexpr size_t kMostRepairs = 3;
constexpr int64_t kLargestCountedDown = 12;

// The harness's keys choose how a run is judged, and a preset is changed key by key.
bool is_fixed(const Case& subject, const std::string& key) {
  return (key != "steps" && is_in(key, harness_keys())) || subject.file->is_preset_axis(key);
}

// Of a size, which may go below its default: its place in the order in which sizes are reduced.
std::optional<size_t> size_order(const Case& subject, const std::string& key) {
  if (!subject.config[key].is_number_integer() || sets_ranks(*subject.file, key))
    return std::nullopt;
  if (key == "steps") return 0;
  const Key* declared = subject.file->keys.find(key);
  if (declared == nullptr) return std::nullopt;
  // One that a baseline resets, as `micro_batch`, is under test like any option.
  if (declared->default_value && !subject.file->trainer.rules_that_reset(key).empty())
    return std::nullopt;
  if (declared->size_order > 0) return declared->size_order;
  // With no default, its least value is the only plain one that it has.
  return declared->min && !declared->default_value ? std::optional(subject.file->keys.keys.size())
                                                   : std::nullopt;
}

// The value with which an option does nothing, as far as the manifest and the file tell.
std::optional<Json> plain_option(const Case& subject, const std::string& key) {
  const CaseFile& file = *subject.file;
  const Json& value = subject.config[key];
  const Key* declared = file.keys.find(key);
  if (sets_ranks(file, key) && value.is_number_integer()) return Json(1);
  if (declared != nullptr && declared->default_value) return declared->default_value;
  if (const Axis* axis = file.find_axis(key)) return axis->values.front();
  if (value.is_boolean()) return Json(false);
  if (value == "on") return Json("off");
  return file.config.contains(key) ? std::optional(file.config[key]) : std::nullopt;
}

std::vector<Json> numbers_below(int64_t value, int64_t least) {
  std::set<int64_t> numbers = {least, value - value / 4, value - value / 16, value - 1};
  for (int64_t half = value / 2; half > 0; half /= 2) numbers.insert(half);
  for (int64_t next = least; value - least <= kLargestCountedDown && next < value; ++next)
    numbers.insert(next);
  return {numbers.lower_bound(least), numbers.lower_bound(std::max(least, value))};
}

// Single flags, then all but one.
std::vector<Json> fewer_flags(const Key& key, const std::string& value) {
  const Strings flags = value == "on" ? key.values : split(value, '+');
  std::vector<Json> values;
  if (flags.size() < 2) return values;
  values.assign(flags.begin(), flags.end());
  for (const std::string& dropped : flags) {
    Strings rest = flags;
    std::erase(rest, dropped);
    if (rest.size() > 1) values.emplace_back(key.spelled(join(rest, "+")).value_or(value));
  }
  return values;
}

std::vector<Json> values_in_file(const CaseFile& file, const std::string& key) {
  std::vector<Json> values;
  for (const Axis& axis : file.axes) {
    if (axis.name == key) values.insert(values.end(), axis.values.begin(), axis.values.end());
    for (const auto& [name, preset] : axis.presets) {
      if (preset.contains(key)) values.push_back(preset[key]);
    }
  }
  return values;
}

std::vector<Json> distinct_from(const Json& own, const std::vector<Json>& values) {
  std::set<Json> seen = {own};
  std::vector<Json> distinct;
  for (const Json& value : values) {
    if (seen.insert(value).second) distinct.push_back(value);
  }
  return distinct;
}

// Absent if the manifest's expressions cannot be evaluated with these values.
std::optional<Case> evaluable(const Case& subject, const Settings& changes) {
  try {
    return subject.with(changes);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool is_among(const std::string& key, const Settings& changes) {
  return std::ranges::any_of(changes, [&](const auto& change) { return change.first == key; });
}

// The values to which `key` may give way, so that a change of `moved_key` becomes valid.
using Concessions = std::vector<Json> (*)(const Case& subject, const std::string& moved_key,
                                          const std::string& key);

std::vector<Json> by_simplifying(const Case& subject, const std::string& moved_key,
                                 const std::string& key) {
  const bool is_size = size_order(subject, key).has_value();
  // Sizes fall last, when every option that is left is known to be needed.
  if (size_order(subject, moved_key) && !is_size) return {};
  // A size gives way by as little as it must; an option goes altogether.
  std::vector<Json> values = simpler_values(subject, key);
  if (is_size) std::ranges::reverse(values);
  return values;
}

// Sizes double, and switches go on.
std::vector<Json> by_making_room(const Case& subject, const std::string& /*moved_key*/,
                                 const std::string& key) {
  const Json& value = subject.config[key];
  if (value == false) return std::vector<Json>(1, true);
  if (size_order(subject, key)) return std::vector<Json>(1, 2 * value.get<int64_t>());
  return {};
}

// Changes the keys that the broken rule names, until the case is valid.
std::optional<Case> repaired(const Case& subject, Settings changes, Concessions concessions) {
  std::optional<Case> changed = evaluable(subject, changes);
  if (!changed || !changed->invalid) return changed;
  if (changes.size() > kMostRepairs || changed->broken_rule == nullptr) return std::nullopt;

  for (const std::string& key : changed->broken_rule->when.names()) {
    if (!subject.config.contains(key) || is_among(key, changes)) continue;
    for (const Json& value : concessions(subject, changes.front().first, key)) {
      changes.emplace_back(key, value);
      if (auto valid = repaired(subject, changes, concessions)) return valid;
      changes.pop_back();
    }
  }
  return std::nullopt;
}

}  // namespace

Strings option_keys(const Case& subject) {
  Strings keys;
  for (const auto& [key, value] : subject.config.items()) {
    if (!size_order(subject, key) && !is_fixed(subject, key)) keys.push_back(key);
  }
  std::stable_partition(keys.begin(), keys.end(),
                        [&](const std::string& key) { return sets_ranks(*subject.file, key); });
  return keys;
}

Strings size_keys(const Case& subject) {
  std::set<std::pair<size_t, std::string>> sizes;
  for (const auto& [key, value] : subject.config.items()) {
    if (const auto order = size_order(subject, key)) sizes.emplace(*order, key);
  }
  Strings keys;
  for (const auto& size : sizes) keys.push_back(size.second);
  return keys;
}

std::vector<Json> simpler_values(const Case& subject, const std::string& key) {
  const Json& value = subject.config[key];
  const Key* declared = subject.file->keys.find(key);
  if (is_fixed(subject, key)) return {};
  if (size_order(subject, key)) {
    const double least = declared != nullptr ? declared->min.value_or(1) : 1;
    return numbers_below(value.get<int64_t>(), std::llround(std::ceil(least)));
  }
  const std::optional<Json> plain = plain_option(subject, key);
  if (!plain || *plain == value) return {};
  std::vector<Json> values = {*plain};
  std::vector<Json> between;
  if (value.is_number_integer() && plain->is_number_integer() && key != "seed") {
    between = numbers_below(value.get<int64_t>(), plain->get<int64_t>());
  } else if (declared != nullptr && declared->type == Key::Type::kFlags) {
    between = fewer_flags(*declared, value_text(value));
  }
  values.insert(values.end(), between.begin(), between.end());
  return distinct_from(value, values);
}

std::vector<Json> other_values(const Case& subject, const std::string& key) {
  const Json& own = subject.config[key];
  std::vector<Json> values = simpler_values(subject, key);
  if (!values.empty() && own.is_number_integer() &&
      (sets_ranks(*subject.file, key) || own <= kLargestCountedDown)) {
    values.emplace_back(2 * own.get<int64_t>());
  }
  const Key* declared = subject.file->keys.find(key);
  if (declared != nullptr && declared->type == Key::Type::kFlags) values.emplace_back("on");
  for (const Json& value : values_in_file(*subject.file, key)) values.push_back(value);
  if (own.is_boolean()) values.emplace_back(!own.get<bool>());
  if (declared != nullptr && declared->min && own.is_number_integer() && key != "seed") {
    const int64_t least = std::llround(std::ceil(*declared->min));
    if (own != least) values.insert(values.end(), {least, 2 * own.get<int64_t>()});
  }
  if (declared != nullptr && declared->has_choices()) {
    values.insert(values.end(), declared->values.begin(), declared->values.end());
  }
  return distinct_from(own, values);
}

bool sets_ranks(const CaseFile& file, const std::string& key) {
  return rank_sources(file.trainer).contains(key);
}

bool is_varied(const CaseFile& file, const std::string& key) {
  return !values_in_file(file, key).empty();
}

std::optional<Case> moved(const Case& subject, const std::string& key, const Json& value) {
  return repaired(subject, {{key, value}}, by_simplifying);
}

std::optional<Case> moved_with_room(const Case& subject, const std::string& key,
                                    const Json& value) {
  return repaired(subject, {{key, value}}, by_making_room);
}

std::optional<Case> moved_together(const Case& subject, const Settings& changes) {
  std::optional<Case> changed = subject;
  for (const auto& [key, value] : changes) {
    changed = moved_with_room(*changed, key, value);
    if (!changed) return std::nullopt;
  }
  const auto was_kept = [&](const auto& change) {
    return changed->config[change.first] == change.second;
  };
  return std::ranges::all_of(changes, was_kept) ? changed : std::nullopt;
}

std::vector<Settings> packed(const Case& subject, const Settings& changes,
                             const std::vector<Settings>& earlier) {
  const auto most = static_cast<size_t>(std::ceil(std::sqrt(changes.size())));
  std::vector<Settings> packs;
  for (const auto& change : changes) {
    const auto before =
        std::ranges::find_if(earlier, [&](const Settings& pack) { return is_in(change, pack); });
    // A change of the ranks goes alone, since a product of several would be a large run.
    const auto must_avoid = [&](const auto& other) {
      return sets_ranks(*subject.file, change.first) || sets_ranks(*subject.file, other.first) ||
             (before != earlier.end() && is_in(other, *before));
    };
    const auto has_room = [&](Settings pack) {
      if (pack.size() == most || std::ranges::any_of(pack, must_avoid)) return false;
      pack.push_back(change);
      return moved_together(subject, pack).has_value();
    };
    auto pack = std::ranges::find_if(packs, has_room);
    if (pack == packs.end()) pack = packs.emplace(pack);
    pack->push_back(change);
  }
  return packs;
}

std::map<std::string, Case> with_ranks_elsewhere(const Case& subject, const std::string& key) {
  std::map<std::string, Case> others;
  if (!sets_ranks(*subject.file, key)) return others;
  for (const auto& [axis, value] : subject.config.items()) {
    if (value != 1 || !sets_ranks(*subject.file, axis)) continue;
    std::optional<Case> other =
        repaired(subject, {{axis, subject.config[key]}, {key, 1}}, by_making_room);
    if (other && other->ranks == subject.ranks) others.emplace(axis, std::move(*other));
  }
  return others;
}

Case with_shortest_id(const Case& subject) {
  Case best = subject;
  for (const Axis& axis : subject.file->axes) {
    for (const auto& [name, preset] : axis.presets) {
      Config wanted = best.config;
      wanted[axis.name] = name;
      Settings changes;
      for (const auto& [key, value] : wanted.items()) changes.emplace_back(key, value);
      const Case other = best.with(changes);
      if (other.config == wanted && other.settings.size() < best.settings.size()) best = other;
    }
  }
  return best;
}

}  // namespace fp8check
