// Another trainer's flags as keys and arguments of a manifest, by a table in runners/starter/flags.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/cases/yaml.h"

namespace fp8check {

// Its values are templates. A word that is no flag is a name alone.
struct Flag {
  std::string name;
  Strings values;
  bool joined = false;  // written as NAME=VALUE
};

using KeyValues = std::map<std::string, std::string>;

struct TranslatedFlags {
  KeyValues keys;
  Strings arguments;  // items of a `command`, as YAML
  Strings notes;      // what was lost or changed
  Strings refusals;   // what cannot be tested this way; it is not in `arguments`
  Strings packages;   // that the arguments need

  // The key as a whole number, or `otherwise` where it is absent or none.
  int64_t number(const std::string& key, int64_t otherwise) const;
};

// `rows` is a table's `flags`. A flag that no row names is passed on as it is.
TranslatedFlags translate_flags(const std::vector<Flag>& flags, const Node& rows);
Node read_flag_table(const Path& home, const std::string& name);

// A template that gives this very text.
std::string literal_template(std::string_view text);
// `{a: 1, b: on}`, with quotes where YAML needs them.
std::string yaml_mapping(const KeyValues& entries);
// A line `- ITEM` for each.
std::string yaml_items(const Strings& items, std::string_view indent);
// A line `# TEXT` for each.
std::string yaml_comments(const Strings& texts);

}  // namespace fp8check
