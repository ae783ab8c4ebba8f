#include <fmt/format.h>

#include <algorithm>

#include "harness/init/starter.h"

namespace fp8check {
namespace {

// The table's traits that the script shows, added up.
class ScriptStarter {
 public:
  explicit ScriptStarter(const StarterRequest& request)
      : request_(request), variables_(request.line.variables) {
    const Node table = read_flag_table(request.home, "script");
    Node rows{.kind = Node::Kind::kList};
    for (const Node& trait : table.at("traits").items()) {
      if (trait.find("mentions") != nullptr && !request.line.mentions(trait.at("mentions")))
        continue;
      if (trait.find("unless") != nullptr && request.line.mentions(trait.at("unless"))) continue;
      add_trait(trait, rows);
    }
    flags_ = translate_flags(request.line.flags, rows);
    add_launcher(table.at("launchers"));
  }

  Starter make() {
    starter_.notes.insert(starter_.notes.end(), flags_.notes.begin(), flags_.notes.end());
    if (!flags_.keys.contains("steps")) {
      starter_.notes.emplace_back(
          "No flag says how many steps it takes, so it runs to its end. Pass it {steps} to stop "
          "early.");
    }
    choose_axes();
    write_manifest();
    write_case_file();
    return starter_;
  }

 private:
  void choose_axes() {
    int64_t model_ranks = 1;
    for (const char* axis : {"tp", "pp", "cp"}) {
      if (!flags_.keys.contains(axis)) continue;
      axes_.emplace_back(axis);
      model_ranks *= std::clamp<int64_t>(flags_.number(axis, 1), 1, 1 << 20);
    }
    if (flags_.keys.contains("dp") ||
        (!axes_.empty() && request_.line.ranks().value_or(1) > model_ranks)) {
      axes_.emplace_back("dp");
    } else if (axes_.empty() && !axis_of_ranks_.empty()) {
      axes_.push_back(axis_of_ranks_);
    }
  }

  void add_trait(const Node& trait, Node& rows) {
    trait.allow_only({"mentions", "unless", "stack", "ranks_are", "fields", "env", "flags", "note"},
                     "a trait");
    if (const Node* stack = trait.find("stack")) starter_.stack = stack->scalar();
    if (const Node* note = trait.find("note")) starter_.notes.push_back(note->scalar());
    if (const Node* axis = trait.find("ranks_are")) axis_of_ranks_ = axis->scalar();
    if (const Node* fields = trait.find("fields")) {
      for (const Node& field : fields->entries()) fields_[field.key] = field.scalar();
    }
    if (const Node* variables = trait.find("env")) {
      for (const Node& variable : variables->entries())
        variables_[variable.key] = variable.scalar();
    }
    if (const Node* own = trait.find("flags"))  // a later trait knows better
      rows.children.insert(rows.children.begin(), own->children.begin(), own->children.end());
  }

  // What a launcher's own flags mean reaches the ranks as variables.
  void add_launcher(const Node& launchers) {
    const Node* rows = launchers.find(request_.line.launcher);
    if (rows == nullptr) return;
    const TranslatedFlags launcher = translate_flags(request_.line.launcher_flags, *rows);
    variables_.insert(launcher.keys.begin(), launcher.keys.end());
    flags_.notes.insert(flags_.notes.end(), launcher.notes.begin(), launcher.notes.end());
  }

  void write_manifest() {
    std::string& text = starter_.manifest;
    text = own_command(request_, flags_.arguments);
    if (!variables_.empty()) text += fmt::format("env: {}\n", yaml_mapping(variables_));
    if (!is_in(axis_of_ranks_, axes_)) fields_.erase("features");
    for (const auto& [name, value] : fields_) {
      if (!value.empty()) text += fmt::format("{}: {}\n", name, value);
    }
    KeyValues plain;
    for (const std::string& axis : axes_) plain[axis] = "1";
    if (!plain.empty()) text += fmt::format("baseline: {{set: {}}}\n", yaml_mapping(plain));
  }

  void write_case_file() {
    KeyValues config = flags_.keys;
    for (const std::string& axis : axes_) config.erase(axis);
    if (config.contains("global_batch"))  // it holds one rank's share
      config["global_batch"] =
          std::to_string(2 * std::clamp<int64_t>(flags_.number("global_batch", 1), 1, INT32_MAX));
    config.emplace("numerics", "exact");
    std::string& text = starter_.case_file;
    text = fmt::format("config: {}\n", yaml_mapping(config));
    if (axes_.empty()) {
      starter_.notes.emplace_back(
          "It trains on one rank, so it has no baseline: only its own steps are checked.");
      text += "compare: off # delete this line too, once it has goldens or a baseline\n";
      return;
    }
    text += "matrix:\n";
    for (const std::string& axis : axes_) text += fmt::format("  {}: [1, 2]\n", axis);
    if (axes_.size() > 1) text += "exclude: [ranks > 4]\n";
  }

  const StarterRequest& request_;
  Starter starter_;
  TranslatedFlags flags_;
  KeyValues variables_;
  KeyValues fields_;  // of the manifest, as YAML
  Strings axes_;
  std::string axis_of_ranks_;  // where no flag names one; empty for a script of one process
};

}  // namespace

Starter script_starter(const StarterRequest& request) {
  return ScriptStarter(request).make();
}

}  // namespace fp8check
