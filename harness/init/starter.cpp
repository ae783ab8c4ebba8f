#include "harness/init/starter.h"

#include <fmt/format.h>

namespace fp8check {

Starter make_starter(const StarterRequest& request) {
  std::optional<Starter> known = megatron_starter(request);
  for (const char* name : {"torchtitan", "nemo"}) {
    if (!known) known = shipped_starter(request, name);
  }
  Starter starter = known ? *known : script_starter(request);
  starter.notes.insert(starter.notes.end(), request.line.notes.begin(), request.line.notes.end());
  starter.manifest =
      "# A manifest: how to start your trainer, and what must not change its result.\n" +
      yaml_comments(starter.notes) + starter.manifest;
  starter.case_file =
      "# A case file: one run for each row of the matrix. `fp8check run cases` runs them all.\n"
      "trainer: my-trainer # runners/my-trainer.yaml\n"
      "tier: L0 # L0 every PR, L1 on the label, L2 nightly\n" +
      starter.case_file +
      "# To catch changes over time, delete the next line and run `fp8check golden record cases`.\n"
      "golden: off\n";
  return starter;
}

std::string own_command(const StarterRequest& request, const Strings& arguments) {
  const Path folder = std::filesystem::proximate(std::filesystem::current_path(), request.runners);
  return fmt::format("cwd: {}\ncommand:\n  - [\"{{python}}\", {}{}]\n{}",
                     dump_json(literal_template(folder.string())),
                     request.line.is_module ? "-m, " : "",
                     dump_json(literal_template(request.line.script)), yaml_items(arguments, "  "));
}

std::string layout_matrix(const Strings& alone, const KeyValues& together) {
  std::string text = "matrix: # any key of the manifest can be an axis\n  layout:\n";
  for (const std::string& axis : alone) {
    if (together != KeyValues{{axis, "2"}}) text += fmt::format("    {0}2: {{{0}: 2}}\n", axis);
  }
  return text + fmt::format("    yours: {}\n", yaml_mapping(together));
}

}  // namespace fp8check
