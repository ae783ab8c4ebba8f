#include "harness/cases/keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

namespace fp8check {
namespace {

constexpr std::array<std::pair<std::string_view, Key::Type>, 7> kTypeNames{{
    {"bool", Key::Type::kBool},
    {"int", Key::Type::kInt},
    {"float", Key::Type::kFloat},
    {"string", Key::Type::kString},
    {"enum", Key::Type::kEnum},
    {"flags", Key::Type::kFlags},
    {"path", Key::Type::kPath},
}};

// Names that the harness writes into the trainer's config file, with what to do instead.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kReservedKeys{{
    {"device", "pass --device to choose one"},
    {"transport", "pass --transport to choose one"},
    {"perturb", "give your key another name"},
    {"scratch", "give your key another name"},
}};

void refuse_reserved(const Node& entry) {
  for (const auto& [name, remedy] : kReservedKeys) {
    if (entry.key == name) {
      throw InputError(entry.key_where,
                       fmt::format("`{}` is set by the harness, and is no config key", name),
                       std::string(remedy));
    }
  }
}

Key::Type type_named(const Node& node) {
  Strings names;
  for (const auto& [name, type] : kTypeNames) {
    if (name == node.scalar()) return type;
    names.emplace_back(name);
  }
  throw InputError(node.where, fmt::format("unknown type `{}`", node.text),
                   suggest(node.text, names));
}

Key declare_key(const Node& node, int position) {
  refuse_reserved(node);
  node.allow_only({"type", "values", "default", "min", "max", "size", "pattern", "aliases", "help"},
                  fmt::format("the declaration of `{}`", node.key));
  Key key{.name = node.key, .type = type_named(node.at("type"))};
  if (key.has_choices()) key.values = node.at("values").scalars();
  if (const Node* min = node.find("min")) key.min = min->as_real();
  if (const Node* max = node.find("max")) key.max = max->as_real();
  if (const Node* size = node.find("size"); size != nullptr && size->as_switch()) {
    if (key.type != Key::Type::kInt) {
      throw InputError(size->where, "only a whole number can be a size", "give it `type: int`");
    }
    key.size_order = position;
  }
  if (const Node* pattern = node.find("pattern")) {
    if (key.type != Key::Type::kString) {
      throw InputError(pattern->where, "only text can have a pattern", "give it `type: string`");
    }
    key.pattern = std::make_shared<Regex>("^(?:" + pattern->scalar() + ")$", pattern->where);
    const Node* help = node.find("help");
    key.help = help != nullptr ? help->scalar() : "it must match " + pattern->text;
  }
  if (const Node* aliases = node.find("aliases")) key.aliases = aliases->scalars();
  if (const Node* value = node.find("default")) key.default_value = key.read(*value);
  key.required = !key.default_value;
  return key;
}

template <typename Number>
Number within_bounds(const Key& key, Number number, const Node& node) {
  const bool low = key.min && static_cast<double>(number) < *key.min;
  if (low || (key.max && static_cast<double>(number) > *key.max)) {
    throw InputError(
        node.where, fmt::format("`{}` cannot be {}", key.name, node.text),
        low ? fmt::format("use at least {}", *key.min) : fmt::format("use at most {}", *key.max));
  }
  return number;
}

std::optional<std::string> enum_value(const Strings& values, std::string_view text) {
  if (is_in(text, values)) return std::string(text);
  const auto as_switch = parse_switch(text);
  for (const std::string& value : values) {
    if (lower(value) == lower(text) || (as_switch && as_switch == parse_switch(value)))
      return value;
  }
  return std::nullopt;
}

// "off", "on", or the flags in their declared order.
std::optional<std::string> flags_value(const Strings& values, std::string_view text) {
  if (const auto all = parse_switch(text)) return *all ? "on" : "off";
  std::set<std::string> given;
  for (const std::string& part : split(text, '+')) {
    const auto flag = enum_value(values, trim(part));
    if (!flag) return std::nullopt;
    given.insert(*flag);
  }
  Strings ordered;
  std::copy_if(values.begin(), values.end(), std::back_inserter(ordered),
               [&](const std::string& flag) { return given.contains(flag); });
  return join(ordered, "+");
}

Json read_choice(const Key& key, const Node& node) {
  const bool flags = key.type == Key::Type::kFlags;
  std::string text = flags && node.is_list() ? join(node.scalars(), "+") : node.scalar();
  if (node.is_list() && text.empty()) text = "off";
  if (const auto value = key.spelled(trim(text))) return *value;
  throw InputError(
      node.where, fmt::format("`{}` cannot be `{}`", key.name, text),
      flags ? fmt::format("use off, on, or any of {} joined by +", join(key.values, ", "))
            : suggest(text, key.values));
}

Json read_string(const Key& key, const Node& node) {
  if (key.pattern == nullptr) return node.scalar();
  const std::optional<bool> as_switch = parse_switch(node.scalar());
  const std::string text = as_switch ? value_text(*as_switch) : node.text;
  if (key.pattern->search(text)) return text;
  throw InputError(node.where, fmt::format("`{}` cannot be `{}`", key.name, text), key.help);
}

// "all", or ascending steps joined by "+", which an id can hold.
Json read_steps(const Key& key, const Node& node) {
  if (node.is_scalar() && lower(node.text) == "all") return "all";
  std::set<int64_t> steps;
  for (std::string text : node.scalars()) {
    std::replace(text.begin(), text.end(), ',', '+');
    for (const std::string& part : split(text, '+')) {
      const Node step = scalar_node(part, node.where);
      steps.insert(within_bounds(key, step.as_integer(), step));
    }
  }
  return fmt::format("{}", fmt::join(steps, "+"));
}

// Whether a number would lose digits that can carry meaning: 2.10 is not release 2.1, nor 007
// commit 7. But 0.10 is more often a rate, so it is kept only where a command takes it as text.
bool needs_its_digits(std::string_view text, bool passed_as_text) {
  const Strings parts = split(text, '.');
  const auto is_digits = [](const std::string& part) {
    return !part.empty() && part.find_first_not_of("0123456789") == std::string::npos;
  };
  if (parts.size() > 2 || !std::ranges::all_of(parts, is_digits)) return false;
  if (parts[0].size() > 1 && parts[0].starts_with('0')) return true;
  return parts.size() == 2 && parts[1].ends_with('0') && !parts[1].starts_with('0') &&
         (parts[0] != "0" || passed_as_text);
}

Json read_undeclared(const Node& node, bool passed_as_text) {
  if (node.is_map() || node.is_null()) {
    throw InputError(
        node.where,
        fmt::format("`{}` {}", node.key,
                    node.is_map() ? "is a mapping, but a config is flat" : "has no value"),
        "give it a number, a word or a list");
  }
  return needs_its_digits(node.text, passed_as_text) ? Json(node.text) : node.to_json();
}

// "--tensor-model-parallel-size" and "model.tensor_model_parallel_size" are one name.
std::string plain_name(std::string name) {
  name = lower(name.substr(name.rfind('.') + 1));
  name.erase(0, name.find_first_not_of('-'));
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

std::string remedy_for_unknown(const KeyTable& table, const std::string& name) {
  const std::string plain = plain_name(name);
  for (const auto& [ours, key] : table.keys) {
    const auto is_it = [&](const std::string& alias) { return plain_name(alias) == plain; };
    if (std::any_of(key.aliases.begin(), key.aliases.end(), is_it)) {
      return fmt::format("this trainer calls it `{}`", ours);
    }
  }
  return suggest(plain, table.names());
}

}  // namespace

Strings harness_keys() {
  return {"steps", "numerics", "capture", "environment"};
}

std::string parallel_axis_named(const std::string& name) {
  using Spelling = std::pair<std::string_view, std::string_view>;
  constexpr std::array kSpellings{Spelling{"tp", "tp"},
                                  Spelling{"tensor", "tp"},
                                  Spelling{"model", "tp"},
                                  Spelling{"pp", "pp"},
                                  Spelling{"pipeline", "pp"},
                                  Spelling{"pipe", "pp"},
                                  Spelling{"dp", "dp"},
                                  Spelling{"data", "dp"},
                                  Spelling{"fsdp", "dp"},
                                  Spelling{"hsdp", "dp"},
                                  Spelling{"cp", "cp"},
                                  Spelling{"context", "cp"},
                                  Spelling{"sequence", "cp"},
                                  Spelling{"ep", "ep"},
                                  Spelling{"expert", "ep"},
                                  Spelling{"etp", "ep"},
                                  Spelling{"expert_tensor", "ep"},
                                  Spelling{"vpp", "vpp"},
                                  Spelling{"vp", "vpp"},
                                  Spelling{"virtual_pipeline", "vpp"}};
  const Strings fillers{"size", "degree", "shard", "replicate", "world", "num", "stages", "moe"};
  Strings words = split(plain_name(name), '_');
  std::erase_if(words, [&](const std::string& word) { return is_in(word, fillers); });
  // Only an abbreviation stands without "parallel": `context_size` is no axis.
  if (words.size() > 1 && words.back().starts_with("parallel")) {
    words.pop_back();
    if (words.size() > 1 && words.back() == "model") words.pop_back();
  } else if (words.size() != 1 || !words[0].ends_with('p')) {
    return "";
  }
  for (const auto& [spelling, axis] : kSpellings) {
    if (spelling == join(words, "_")) return std::string(axis);
  }
  return "";
}

std::optional<std::string> Key::spelled(std::string_view text) const {
  return type == Type::kFlags ? flags_value(values, text) : enum_value(values, text);
}

Json Key::read(const Node& node) const {
  switch (type) {
    case Type::kBool:
      return node.as_switch();
    case Type::kInt:
      return within_bounds(*this, node.as_integer(), node);
    case Type::kFloat:
      return within_bounds(*this, node.as_real(), node);
    case Type::kString:
      return read_string(*this, node);
    case Type::kPath:
      return node.scalar();
    case Type::kEnum:
    case Type::kFlags:
      return read_choice(*this, node);
    case Type::kSteps:
      return read_steps(*this, node);
    case Type::kUndeclared:
      break;
  }
  return read_undeclared(node, false);
}

KeyTable KeyTable::declared_by(const Node* declarations) {
  constexpr double kMostSteps = 10'000'000;
  KeyTable table;
  table.keys = {
      {"steps", {.name = "steps", .type = Key::Type::kInt, .min = 1, .max = kMostSteps}},
      {"numerics", {.name = "numerics", .type = Key::Type::kEnum, .values = {"exact", "native"}}},
      {"capture", {.name = "capture", .type = Key::Type::kSteps, .min = 1, .max = kMostSteps}},
  };
  if (declarations == nullptr) return table;
  table.open = false;
  int position = 0;
  Problems problems;
  for (const Node& entry : declarations->entries()) {
    problems.attempt([&] {
      Key key = declare_key(entry, ++position);
      if (key.name == "steps" && !key.max) key.max = kMostSteps;
      table.keys[entry.key] = std::move(key);
    });
  }
  problems.throw_if_any();
  return table;
}

const Key* KeyTable::find(const std::string& name) const {
  const auto found = keys.find(name);
  return found == keys.end() ? nullptr : &found->second;
}

Json KeyTable::read(const Node& entry) const {
  refuse_reserved(entry);
  const Key* key = find(entry.key);
  if (key != nullptr && key->type != Key::Type::kUndeclared) return key->read(entry);
  if (entry.is_null() && entry.key.find(':') != std::string::npos) {
    throw InputError(entry.key_where, fmt::format("`{}` is one word to YAML", entry.key),
                     "put a space after the colon");
  }
  if (open || key != nullptr) return read_undeclared(entry, passed_as_text.contains(entry.key));
  throw InputError(entry.key_where, fmt::format("unknown key `{}` for this trainer", entry.key),
                   remedy_for_unknown(*this, entry.key));
}

Config KeyTable::defaults() const {
  Config config = Config::object();
  for (const auto& [name, key] : keys) {
    if (key.default_value) config[name] = *key.default_value;
  }
  return config;
}

Strings KeyTable::names() const {
  Strings result;
  for (const auto& [name, key] : keys) result.push_back(name);
  return result;
}

void KeyTable::merge(const KeyTable& other) {
  for (const auto& [name, key] : other.keys) {
    const auto [ours, is_new] = keys.try_emplace(name, key);
    if (is_new) continue;
    if (ours->second.type != key.type) ours->second.type = Key::Type::kUndeclared;
    Strings& values = ours->second.values;
    for (const std::string& value : key.values) {
      if (!is_in(value, values)) values.push_back(value);
    }
  }
}

}  // namespace fp8check
