#include <fmt/format.h>

#include <algorithm>

#include "harness/init/starter.h"

namespace fp8check {
namespace {

constexpr size_t kConfigLimit = size_t{1} << 20U;

// `key = value` under `[section]` as the flag --section.key. This only tells which options the file
// turns on: the trainer reads the file itself.
std::vector<Flag> settings_in(const Path& toml) {
  std::vector<Flag> flags;
  std::string section;
  for (const std::string& whole : split(read_text(toml, kConfigLimit), '\n')) {
    std::string line(trim(std::string_view(whole).substr(0, whole.find('#'))));
    std::erase_if(line, [](char c) { return c == '"' || c == '\'' || c == ' '; });
    if (line.starts_with('[') && line.ends_with(']')) {
      section = line.substr(1, line.size() - 2);
    } else if (const size_t equals = line.find('='); equals != std::string::npos) {
      flags.push_back(
          {fmt::format("--{}.{}", section, line.substr(0, equals)), {line.substr(equals + 1)}});
    }
  }
  return flags;
}

TranslatedFlags translate_with_file(const StarterRequest& request, const Node& table) {
  TranslatedFlags own = translate_flags(request.line.flags, table.at("flags"));
  const Node* key = table.find("toml_key");
  if (key == nullptr || !own.keys.contains(key->scalar())) return own;
  const Path file = own.keys.at(key->scalar());
  std::vector<Flag> all = settings_in(file);
  all.insert(all.end(), request.line.flags.begin(), request.line.flags.end());
  TranslatedFlags both = translate_flags(all, table.at("flags"));
  both.arguments = own.arguments;
  // A key's path starts from the case file, which lies beside the manifest's folder.
  both.keys[key->scalar()] = std::filesystem::proximate(file, request.runners).string();
  return both;
}

// Each axis of the command on two ranks.
KeyValues take_layout(TranslatedFlags& flags) {
  KeyValues layout;
  for (const char* axis : {"tp", "pp", "cp", "ep", "dp"}) {
    if (flags.number(axis, 1) > 1) layout[axis] = "2";
    flags.keys.erase(axis);
  }
  if (layout.size() < 3 || layout.contains("ep")) layout["dp"] = "2";
  for (auto key = flags.keys.begin(); key != flags.keys.end();) {
    if (!key->first.starts_with("layout.")) {
      ++key;
      continue;
    }
    layout[key->first.substr(key->first.find('.') + 1)] = key->second;
    key = flags.keys.erase(key);
  }
  return layout;
}

}  // namespace

std::optional<Starter> shipped_starter(const StarterRequest& request, const std::string& name) {
  const Node table = read_flag_table(request.home, name);
  if (!request.line.mentions(table.at("mentions"))) return std::nullopt;
  TranslatedFlags flags = translate_with_file(request, table);
  if (!flags.refusals.empty()) {
    throw InputError({"--"}, join(flags.refusals, "; "),
                     fmt::format("leave that out, or write a manifest that extends {}", name));
  }
  Starter starter{.stack = table.at("stack").scalar(), .notes = table.at("notes").scalars()};
  starter.notes.insert(starter.notes.end(), flags.notes.begin(), flags.notes.end());

  starter.manifest = fmt::format("extends: {}\n", name);
  if (!request.line.variables.empty())
    starter.manifest += fmt::format("env: {}\n", yaml_mapping(request.line.variables));
  if (const Node* arguments = table.find("args")) {
    std::ranges::copy(arguments->scalars(), std::back_inserter(flags.arguments));
    starter.manifest += "args:\n" + yaml_items(flags.arguments, "  ");
  } else {
    starter.manifest += own_command(request, flags.arguments);
  }

  const KeyValues layout = take_layout(flags);
  for (const Node& entry : table.at("config").entries())
    flags.keys.emplace(entry.key, entry.scalar());
  starter.case_file = fmt::format("config: {}\n{}", yaml_mapping(flags.keys),
                                  layout_matrix(table.at("axes").scalars(), layout));
  return starter;
}

}  // namespace fp8check
