#include "harness/import/megatron_arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace fp8check {
namespace {

constexpr const char* kCheckpoints = "{scratch}/checkpoints";

std::string placeholder_for(const std::string& variable) {
  static const std::map<std::string, std::string> folders{
      {"TENSORBOARD_PATH", "{out}/tensorboard"}, {"OUTPUT_PATH", "{out}"},
      {"CHECKPOINT_SAVE_PATH", kCheckpoints},    {"CHECKPOINT_PATH", kCheckpoints},
      {"DATA_CACHE_PATH", "{scratch}/data"},     {"REPEAT", "1"}};
  return folders.contains(variable) ? folders.at(variable) : "{env." + variable + "}";
}

Strings values_of(const Node& entry) {
  if (entry.is_null() || (entry.is_scalar() && lower(entry.text) == "true")) return {};
  std::string text(trim(entry.is_list() ? "[" + join(entry.scalars(), " ") + "]" : entry.scalar()));
  if (text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0]) {
    text = text.substr(1, text.size() - 2);
  }
  if (!text.starts_with('[') || text.find(']') != text.size() - 1) return {text};
  Strings words = split(text.substr(1, text.size() - 2), ' ');
  std::erase(words, "");
  return words;
}

}  // namespace

std::string megatron_template(std::string_view value) {
  std::string text;
  while (!value.empty()) {
    const bool braced = value.starts_with("${");
    size_t end = braced ? 2 : 1;
    while (value[0] == '$' && end < value.size() &&
           (std::isalnum(static_cast<unsigned char>(value[end])) != 0 || value[end] == '_')) {
      ++end;
    }
    const std::string variable(value.substr(braced ? 2 : 1, end - (braced ? 2 : 1)));
    const std::string_view braces = value.substr(0, value[0] == '{' ? value.find('}') + 1 : 0);
    if (!variable.empty() && (!braced || value.substr(end).starts_with('}'))) {
      text += placeholder_for(variable);
      value.remove_prefix(braced ? end + 1 : end);
    } else if (!braces.empty() && literal_template(braces) == fmt::format("{{{}}}", braces)) {
      text += literal_template(braces);
      value.remove_prefix(braces.size());
    } else {
      text += value.substr(0, end);
      value.remove_prefix(end);
    }
  }
  return text;
}

MegatronArguments::MegatronArguments(const Node& arguments, bool frozen)
    : where_(arguments.key_where) {
  for (const Node& entry : arguments.entries()) {
    if (!entry.key.starts_with('-')) {
      throw InputError(entry.key_where,
                       "this is a NeMo test: its command is in their recipes, and it is judged by "
                       "exit code alone",
                       "write its manifest after runners/examples/nemo-resume.yaml");
    }
    Strings& words = flags_.emplace_back(Flag{entry.key}).values;
    for (const std::string& value : values_of(entry)) {
      words.push_back(megatron_template(value));
      if (!frozen && words.back() == "{env.CHECKPOINT_LOAD_PATH}") words.back() = kCheckpoints;
    }
  }
}

std::optional<int> MegatronArguments::integer(const std::string& flag) const {
  for (const Flag& known : flags_) {
    if (known.name != flag || known.values.size() != 1) continue;
    const std::optional<int64_t> number = parse_integer(known.values[0]);
    if (number && *number > 0 && *number < INT32_MAX) return static_cast<int>(*number);
  }
  return std::nullopt;
}

void MegatronArguments::set(const std::string& flag, const std::string& value) {
  const auto known = std::ranges::find(flags_, flag, &Flag::name);
  (known != flags_.end() ? *known : flags_.emplace_back()) = {flag, {value}};
}

int MegatronArguments::last_step() const {
  std::optional<int> last = integer("--train-iters");
  const std::optional<int> samples = integer("--train-samples");
  const std::optional<int> batch = integer("--global-batch-size");
  if (!last && samples && batch) last = *samples / *batch;
  if (const std::optional<int> exit = integer("--exit-interval"))
    last = std::min(*exit, last.value_or(*exit));
  if (!last || *last < 1) {
    throw InputError(where_, "no argument says how many steps the test takes",
                     "add --train-iters or --exit-interval");
  }
  return *last;
}

std::string MegatronArguments::yaml(std::string_view indent) const {
  std::string text;
  for (const Flag& flag : flags_) {
    Strings quoted{dump_json(flag.name)};
    for (const std::string& word : flag.values) quoted.push_back(dump_json(word));
    text += fmt::format("{}- [{}]\n", indent, join(quoted, ", "));
  }
  return text;
}

}  // namespace fp8check
