#include "harness/import/flag_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "harness/cases/text_template.h"

namespace fp8check {
namespace {

// `--max_steps` and `--max-steps` are one flag, and so are Hydra's `++a.b` and `a.b`.
std::string plain_name(std::string name) {
  name.erase(0, name.find_first_not_of('+'));
  std::ranges::replace(name, '_', '-');
  return name;
}

bool matches(const Node& patterns, const std::string& text) {
  return matches_any_glob(patterns.scalars(), text);
}

bool applies(const Node& row, const Flag& flag) {
  const Node* values = row.find("is");
  if (row.find("value") != nullptr && flag.values.empty()) return false;  // a switch of that name
  return matches(row.at("names"), plain_name(flag.name)) &&
         (values == nullptr || matches(*values, join(flag.values, " ")));
}

std::string yaml_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_+-./=").find(static_cast<char>(c)) != std::string_view::npos;
  };
  const bool plain = !word.empty() && word != "-" && word != "---" && lower(word) != "null" &&
                     std::ranges::all_of(word, is_plain);
  return plain ? word : dump_json(word);
}

std::string as_argument(const Flag& flag, const Node* condition) {
  Strings words = flag.values;
  if (flag.joined && words.size() == 1) {
    words[0] = flag.name + "=" + words[0];
  } else {
    words.insert(words.begin(), flag.name);
  }
  std::ranges::transform(words, words.begin(), yaml_word);
  std::string list = words.size() == 1 ? words[0] : "[" + join(words, ", ") + "]";
  if (condition == nullptr) return list;
  return fmt::format("{{when: {}, args: {}}}", dump_json(condition->scalar()), list);
}

void add_once(Strings& list, std::string text) {
  if (!is_in(text, list)) list.push_back(std::move(text));
}

void apply_row(const Node& row, Flag flag, TranslatedFlags& result) {
  row.allow_only({"names", "is", "if", "set", "pass", "value", "when", "note", "cannot", "needs"},
                 "a row of flags");
  if (const Node* settings = row.find("set")) {
    for (const Node& entry : settings->entries())
      result.keys[entry.key] = entry.scalar() == "$" ? join(flag.values, " ") : entry.scalar();
  }
  if (const Node* note = row.find("note"))
    add_once(result.notes, flag.name + ": " + note->scalar());
  if (const Node* cause = row.find("cannot"))
    add_once(result.refusals, flag.name + ": " + cause->scalar());
  if (const Node* package = row.find("needs")) add_once(result.packages, package->scalar());
  if (const Node* value = row.find("value")) flag.values = value->scalars();
  if (row.find("pass") != nullptr || row.find("value") != nullptr || row.find("when") != nullptr)
    result.arguments.push_back(as_argument(flag, row.find("when")));
}

}  // namespace

int64_t TranslatedFlags::number(const std::string& key, int64_t otherwise) const {
  return keys.contains(key) ? parse_integer(keys.at(key)).value_or(otherwise) : otherwise;
}

TranslatedFlags translate_flags(const std::vector<Flag>& flags, const Node& rows) {
  const std::vector<Node> table = rows.items();
  TranslatedFlags result;
  std::vector<std::pair<const Node*, const Flag*>> conditional;
  for (const Flag& flag : flags) {
    const auto row = std::ranges::find_if(table, [&](const Node& r) { return applies(r, flag); });
    if (row == table.end()) {
      result.arguments.push_back(as_argument(flag, nullptr));
    } else if (row->find("if") != nullptr) {
      conditional.emplace_back(&*row, &flag);
    } else {
      apply_row(*row, flag, result);
    }
  }
  for (const auto& [row, flag] : conditional) {
    if (result.keys.contains(row->at("if").scalar())) apply_row(*row, *flag, result);
  }
  return result;
}

Node read_flag_table(const Path& home, const std::string& name) {
  return read_yaml(home / "runners/starter/flags" / (name + ".yaml"));
}

std::string literal_template(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t end = text[0] == '{' ? text.find_first_of("{}", 1) : std::string_view::npos;
    const bool closed = end != std::string_view::npos && text[end] == '}';
    const std::string part(text.substr(0, closed ? end + 1 : 1));
    const bool is_placeholder = closed && (part.starts_with("{env.") ||
                                           !Template::parse(scalar_node(part, {})).names().empty());
    result += is_placeholder ? "{" + part + "}" : part;
    text.remove_prefix(part.size());
  }
  return result;
}

std::string yaml_mapping(const KeyValues& entries) {
  Strings parts;
  for (const auto& [key, value] : entries)
    parts.push_back(yaml_word(key) + ": " + yaml_word(value));
  return "{" + join(parts, ", ") + "}";
}

std::string yaml_items(const Strings& items, std::string_view indent) {
  std::string text;
  for (const std::string& item : items) text += fmt::format("{}- {}\n", indent, item);
  return text;
}

std::string yaml_comments(const Strings& texts) {
  std::string lines;
  for (const std::string& text : texts) {
    for (const std::string& line : split(printable(text), '\n')) lines += "# " + line + "\n";
  }
  return lines;
}

}  // namespace fp8check
