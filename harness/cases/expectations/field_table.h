// Reads a YAML mapping into a struct, by a table with one row for each field.
#pragma once

#include <fmt/format.h>

#include <span>

#include "harness/cases/yaml.h"

namespace fp8check {

template <typename Target>
struct FieldRow {
  const char* name;
  void (*read)(const Node&, Target&);
};

template <typename Target>
void read_fields(const Node& mapping, std::span<const FieldRow<Target>> table,
                 std::string_view owner, Target& target, Problems& problems) {
  problems.attempt([&] {
    Strings names;
    for (const FieldRow<Target>& field : table) {
      names.emplace_back(field.name);
      const Node* value = mapping.find(field.name);
      if (value != nullptr) problems.attempt([&] { field.read(*value, target); });
    }
    mapping.allow_only(names, owner);
  });
}

// One of `choices`, in any case.
inline std::string choice_of(const Node& node, const Strings& choices) {
  for (const std::string& choice : choices) {
    if (lower(choice) == lower(node.scalar())) return choice;
  }
  throw InputError(node.where, fmt::format("`{}` cannot be `{}`", node.key, node.text),
                   suggest(node.text, choices));
}

inline int integer_of(const Node& node, int least, int most = INT32_MAX - 1) {
  const int64_t number = node.as_integer();
  if (number >= least && number <= most) return static_cast<int>(number);
  throw InputError(node.where, fmt::format("`{}` cannot be {}", node.key, number),
                   fmt::format("use a whole number from {} to {}", least, with_commas(most)));
}

}  // namespace fp8check
