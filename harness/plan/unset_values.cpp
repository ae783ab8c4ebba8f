#include "harness/plan/unset_values.h"

#include <algorithm>

namespace fp8check {
namespace {

// Of each key, as text.
using SeenValues = std::map<std::string, std::set<std::string>>;

bool is_set_by_phase_alone(const Manifest& manifest, const std::string& key) {
  return std::ranges::any_of(manifest.phases, [&](const Phase& phase) {
    return is_in(key, phase.set.keys()) && !phase.set.literal_of(key).is_null();
  });
}

Strings unset_of(const Key& key, const std::set<std::string>& seen) {
  const auto has = [&](const std::string& value) {
    return std::ranges::any_of(seen, [&](const std::string& text) {
      return key.type == Key::Type::kFlags ? text == "on" || is_in(value, split(text, '+'))
                                           : text == value;
    });
  };
  Strings unset;
  for (const std::string& value :
       key.type == Key::Type::kBool ? Strings{"off", "on"} : key.values) {
    if (!has(value)) unset.push_back(key.name + "=" + value);
  }
  const bool is_open = key.type != Key::Type::kBool && !key.has_choices();
  if (is_open && key.default_value && seen.size() == 1 && has(value_text(*key.default_value)))
    unset.push_back(key.name);
  return unset;
}

}  // namespace

std::map<std::string, Strings> unset_values(const std::vector<Case>& cases) {
  std::map<std::string, std::pair<const Manifest*, SeenValues>> trainers;
  for (const Case& subject : cases) {
    auto& [manifest, seen] = trainers[subject.file->trainer.name];
    manifest = &subject.file->trainer;
    for (const auto& entry : subject.config.items()) {
      std::set<std::string>& values = seen[entry.key()];
      const Key* key = manifest->keys.find(entry.key());
      if (key != nullptr && (values.size() < 2 || key->has_choices()))
        values.insert(value_text(entry.value()));
    }
  }
  std::map<std::string, Strings> unset;
  for (auto& [name, trainer] : trainers) {
    auto& [manifest, seen] = trainer;
    for (const auto& [key_name, key] : manifest->keys.keys) {
      if (!key.default_value || is_set_by_phase_alone(*manifest, key_name)) continue;
      for (const std::string& value : unset_of(key, seen[key_name])) unset[name].push_back(value);
    }
  }
  return unset;
}

}  // namespace fp8check
