#include "harness/init/launch_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <span>

#include "harness/base/secrets.h"
#include "harness/cases/config.h"

namespace fp8check {
namespace {

constexpr size_t kScriptLimit = size_t{16} << 20U;

using Words = std::span<const std::string>;

// Programs, and the modules that `python -m` runs in their place.
constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kLaunchers{{
    {"torchrun", "torchrun"},
    {"torch.distributed.run", "torchrun"},
    {"torch.distributed.launch", "torchrun"},
    {"ft_launcher", "torchrun"},
    {"accelerate", "accelerate"},
    {"accelerate.commands.launch", "accelerate"},
    {"deepspeed", "deepspeed"},
    {"deepspeed.launcher.runner", "deepspeed"},
    {"srun", "srun"},
    {"mpirun", "mpirun"},
}};

std::string launcher_named(const std::string& word) {
  const std::string program = Path(word).filename().string();
  for (const auto& [spelling, name] : kLaunchers) {
    if (program == spelling) return std::string(name);
  }
  return "";
}

bool is_option(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && !parse_real(word);
}

// Where the `=` stands in NAME=VALUE, --NAME=VALUE or Hydra's ++A.B=VALUE.
std::optional<size_t> assignment(const std::string& word) {
  const auto end = std::ranges::find_if(word, [](unsigned char c) {
    return std::isalnum(c) == 0 &&
           std::string_view("_-.+~/@").find(static_cast<char>(c)) == std::string_view::npos;
  });
  if (end == word.begin() || end == word.end() || *end != '=') return std::nullopt;
  return static_cast<size_t>(end - word.begin());
}

std::vector<Flag> read_flags(Words words) {
  std::vector<Flag> flags;
  for (const std::string& word : words) {
    const bool is_open = !flags.empty() && is_option(flags.back().name) && !flags.back().joined;
    const std::optional<size_t> equals = assignment(word);
    if (is_open && !is_option(word) && (!equals || flags.back().values.empty())) {
      flags.back().values.push_back(literal_template(word));
    } else if (equals) {
      flags.push_back(
          {word.substr(0, *equals), {literal_template(word.substr(*equals + 1))}, true});
    } else {
      flags.push_back({literal_template(word)});
    }
  }
  return flags;
}

// A manifest is meant to be committed.
void hide_secret(const std::string& name, std::string& value, Strings& notes) {
  const bool is_named = names_a_secret(name) && !parse_real(value) && !parse_switch(value);
  if (!is_named && Secrets().scrub(value) == value) return;
  std::string variable = name.substr(std::min(name.find_first_not_of("-+"), name.size()));
  for (char& c : variable) {
    const auto byte = static_cast<unsigned char>(c);
    c = std::isalnum(byte) != 0 ? static_cast<char>(std::toupper(byte)) : '_';
  }
  value = "{env." + variable + "}";
  notes.push_back(fmt::format("{}: a secret is not written down, so set ${}", name, variable));
}

size_t find_script(Words words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_module = i > 0 && (words[i - 1] == "-m" || words[i - 1] == "--module") &&
                           !is_option(words[i]) && launcher_named(words[i]).empty();
    if (is_module || (words[i].ends_with(".py") && !assignment(words[i]))) return i;
  }
  const bool is_shell =
      std::ranges::any_of(words, [](const auto& w) { return w.ends_with(".sh"); });
  const bool is_quoted = words.size() == 1 && words[0].find(' ') != std::string::npos;
  throw InputError({"--"}, "this command names no Python script or module",
                   is_quoted  ? "give it as separate words, without the quotes around it"
                   : is_shell ? "give the command that the shell script runs; `bash -x` prints it"
                              : "give a command such as `torchrun --nproc-per-node 2 train.py`");
}

}  // namespace

std::optional<int64_t> LaunchLine::ranks() const {
  const auto stated = [&](const Strings& names) -> std::optional<int64_t> {
    for (Flag flag : launcher_flags) {
      std::ranges::replace(flag.name, '_', '-');
      if (!is_in(flag.name, names) || flag.values.empty()) continue;
      if (const auto count = parse_integer(flag.values[0]))
        return std::clamp<int64_t>(*count, 1, 1 << 20);
    }
    return std::nullopt;
  };
  if (const auto each = stated({"--nproc-per-node", "--nproc", "--num-gpus"}))
    return *each * stated({"--nnodes", "--num-nodes"}).value_or(1);
  return stated({"--num-processes", "--ntasks", "-n", "-np"});
}

bool LaunchLine::mentions(const Node& texts) const {
  std::string all = fmt::format("{}\nlauncher:{}\nscript:{}\n", source, launcher, script);
  for (const Flag& flag : flags) all += "flag:" + flag.name + "\n";
  return std::ranges::any_of(texts.scalars(), [&](const std::string& text) {
    return all.find(text) != std::string::npos;
  });
}

LaunchLine read_launch_line(const Strings& words) {
  LaunchLine line;
  Words rest(words);
  for (; !rest.empty() && (rest[0] == "env" || assignment(rest[0])); rest = rest.subspan(1)) {
    if (const std::optional<size_t> equals = assignment(rest[0]))
      line.variables[rest[0].substr(0, *equals)] = literal_template(rest[0].substr(*equals + 1));
  }
  const size_t script = find_script(rest);
  line.script = rest[script];
  line.is_module = !line.script.ends_with(".py");
  for (const std::string& word : rest.first(script)) {
    if (const std::string name = launcher_named(word); !name.empty()) line.launcher = name;
  }
  line.launcher_flags = read_flags(rest.first(script));
  line.flags = read_flags(rest.subspan(script + 1));
  for (auto& [name, value] : line.variables) hide_secret(name, value, line.notes);
  for (Flag& flag : line.flags) {
    for (std::string& value : flag.values) hide_secret(flag.name, value, line.notes);
  }
  // fp8check places the ranks itself.
  std::erase_if(line.variables, [](const auto& variable) {
    return is_in(variable.first,
                 Strings{"CUDA_VISIBLE_DEVICES", "MASTER_ADDR", "MASTER_PORT", "RANK", "LOCAL_RANK",
                         "NODE_RANK", "WORLD_SIZE", "OMP_NUM_THREADS"});
  });
  const Path file = line.is_module ? join(split(line.script, '.'), "/") + ".py" : line.script;
  if (std::filesystem::is_regular_file(file)) {
    line.source = read_file(file, kScriptLimit);
  } else if (!line.is_module) {
    throw InputError({"--"}, "there is no file `" + line.script + "`",
                     "run `init` in the folder from which this command starts");
  }
  return line;
}

}  // namespace fp8check
