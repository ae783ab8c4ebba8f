#include "harness/cases/case_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace fp8check {
namespace {

Node read_preset_file(const Node& name, const Path& folder) {
  const Path path = folder / name.scalar();
  if (!std::filesystem::is_regular_file(path)) {
    throw InputError(name.where, fmt::format("there is no preset file {}", display_path(path)),
                     "give its path relative to this case file");
  }
  return read_yaml(path);
}

bool names_preset_file(const Node& entry, const KeyTable& keys) {
  return entry.is_scalar() && keys.find(entry.key) == nullptr &&
         (entry.text.ends_with(".yaml") || entry.text.ends_with(".yml"));
}

// The mapping from names to settings, wherever it is written.
Node presets_of(const Node& entry, const Path& folder) {
  if (entry.is_scalar()) return read_preset_file(entry, folder);
  const Node* from = entry.find("from");
  if (from == nullptr || !from->is_scalar()) return entry;
  entry.allow_only({"from", "only"}, "a preset axis");
  Node all = read_preset_file(*from, folder);
  const Node* only = entry.find("only");
  if (only == nullptr) return all;
  Strings names;
  for (const Node& preset : all.entries()) names.push_back(preset.key);
  Node chosen{.kind = Node::Kind::kMap, .where = all.where};
  for (const Node& name : only->items()) {
    const auto found = std::find(names.begin(), names.end(), name.scalar());
    if (found == names.end()) {
      throw InputError(name.where, fmt::format("{} has no preset `{}`", from->text, name.text),
                       suggest(name.text, names));
    }
    chosen.children.push_back(all.children[found - names.begin()]);
  }
  return chosen;
}

void read_presets(const Node& entry, const KeyTable& keys, const Path& folder, Axis& axis) {
  if (keys.find(entry.key) != nullptr) {
    throw InputError(
        entry.where,
        fmt::format("`{}` is a key of the trainer, so it cannot name presets", entry.key),
        "list its values as [a, b], or give the axis another name");
  }
  Problems problems;
  const Node presets = presets_of(entry, folder);
  for (const Node& preset : presets.entries()) {
    if (preset.key.starts_with("x-") || axis.presets.contains(preset.key)) continue;
    axis.values.emplace_back(preset.key);
    Config& config = axis.presets[preset.key] = Config::object();
    problems.attempt([&] {
      for (const auto& [key, value] : read_settings(preset, keys)) config[key] = value;
      for (const Node& setting : preset.entries())
        axis.places.emplace(setting.key, setting.key_where);
    });
  }
  problems.throw_if_any();
}

void read_axis_values(const Node& entry, const KeyTable& keys, Axis& axis) {
  if (entry.is_scalar() && !entry.quoted && entry.key != "capture" &&
      entry.text.find(", ") != std::string::npos) {
    throw InputError(
        entry.where,
        fmt::format("the axis `{}` would have this one value, commas and all", axis.name),
        fmt::format("write [{}] for several values, or quote the text", entry.text));
  }
  Problems problems;
  std::set<std::string> seen;
  for (const Node& item : entry.items()) {
    problems.attempt([&] {
      axis.values.push_back(keys.read(item));
      if (!seen.insert(value_text(axis.values.back())).second) {
        throw InputError(
            item.where,
            fmt::format("`{}` has the value `{}` twice", axis.name, value_text(axis.values.back())),
            "keep one of them");
      }
    });
  }
  problems.throw_if_any();
  // Beside 2.10, the release 2.1 is text too, or `te == 2.10` would hold for it.
  for (Json& value : axis.values) {
    if (value.is_number_float() && seen.contains(value_text(value) + "0"))
      value = value_text(value);
  }
}

}  // namespace

Settings read_settings(const Node& mapping, const KeyTable& keys) {
  Settings settings;
  Problems problems;
  for (const Node& entry : mapping.entries()) {
    problems.attempt([&] { settings.emplace_back(entry.key, keys.read(entry)); });
  }
  problems.throw_if_any();
  return settings;
}

Axis read_axis(const Node& entry, const KeyTable& keys, const Path& folder) {
  Axis axis{.name = entry.key};
  if (entry.is_map() || names_preset_file(entry, keys)) {
    read_presets(entry, keys, folder, axis);
  } else {
    read_axis_values(entry, keys, axis);
    axis.places[axis.name] = entry.key_where;
  }
  if (axis.values.empty()) {
    throw InputError(entry.where, fmt::format("the axis `{}` has no value", axis.name),
                     "list its values, or remove it");
  }
  return axis;
}

}  // namespace fp8check
