// The config keys of a trainer, and how their values are read.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "harness/base/regex.h"
#include "harness/cases/config.h"
#include "harness/cases/yaml.h"

namespace fp8check {

struct Key {
  enum class Type { kUndeclared, kBool, kInt, kFloat, kString, kEnum, kFlags, kPath, kSteps };

  std::string name;
  Type type = Type::kUndeclared;
  Strings values;  // of an enum or flags
  std::optional<Json> default_value;
  bool required = false;
  std::optional<double> min;
  std::optional<double> max;
  Strings aliases;
  std::shared_ptr<const Regex> pattern;  // that the whole of a string must match
  std::string help;                      // the remedy where it does not
  int size_order = 0;                    // from 1, among the keys that are declared as sizes

  bool has_choices() const { return type == Type::kEnum || type == Type::kFlags; }
  // The value in its one canonical form, so that equal settings compare equal.
  Json read(const Node& node) const;
  // The enum or flags value that `text` spells.
  std::optional<std::string> spelled(std::string_view text) const;
};

// `steps`, `numerics` and `capture`, and `environment`, which only tells goldens apart.
Strings harness_keys();
// "tp" for `tp`, `tp_size` or `tensor_model_parallel_size`, and likewise "pp", "dp", "cp", "ep" and
// "vpp". Empty for a name that is no size of a parallel axis.
std::string parallel_axis_named(const std::string& name);

struct KeyTable {
  std::map<std::string, Key> keys;
  bool open = true;                      // other keys are allowed, and follow YAML 1.2
  std::set<std::string> passed_as_text;  // keys that the manifest writes into a command

  // Holds the keys that the harness itself reads, and those that a manifest's `keys` declares.
  static KeyTable declared_by(const Node* declarations);

  const Key* find(const std::string& name) const;
  // The value of `entry` for the key that it stands under. InputError for an unknown key.
  Json read(const Node& entry) const;
  Config defaults() const;
  Strings names() const;
  // Adds the keys of `other`, and the values that it knows for the keys of both.
  void merge(const KeyTable& other);
  void add_undeclared(const std::string& name) { keys.try_emplace(name, Key{.name = name}); }
};

}  // namespace fp8check
