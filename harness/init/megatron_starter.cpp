#include <fmt/format.h>

#include "harness/import/small_megatron.h"
#include "harness/init/starter.h"

namespace fp8check {
namespace {

std::optional<Path> checkout_above(const Path& script) {
  for (Path folder = script.parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (std::filesystem::is_directory(folder / "megatron/training")) return folder;
  }
  return std::nullopt;
}

// Megatron splits experts over TP only with sequence parallelism and no bias.
Strings axes_that_fit(const KeyValues& config) {
  if (config.contains("experts") && !(config.contains("sp") && config.contains("bias")))
    return {"pp", "dp"};
  return {"tp", "pp", "dp"};
}

}  // namespace

std::optional<Starter> megatron_starter(const StarterRequest& request) {
  const LaunchLine& line = request.line;
  const Path script = std::filesystem::absolute(line.script).lexically_normal();
  const std::optional<Path> checkout = checkout_above(script);
  if (line.is_module || !checkout) return std::nullopt;
  for (const char* model : {"bert", "t5", "vlm", "vision", "ict", "mamba", "hybrid"}) {
    if (!script.stem().string().starts_with(fmt::format("pretrain_{}", model))) continue;
    throw InputError(
        {"--"},
        fmt::format("of Megatron-LM's models only GPT is shrunk, and `{}` trains another",
                    line.script),
        "run `init --script` on it, and add the flags to the manifest yourself");
  }
  SmallMegatron small = shrink_megatron(line.flags, line.ranks().value_or(INT32_MAX), request.home);
  small.config["global_batch"] = "4";

  Starter starter{.stack = "Megatron-LM", .notes = small.flags.notes};
  starter.notes.insert(
      starter.notes.begin(),
      "Your model is cut down to a few narrow layers on mock data, and each axis to two ranks.");
  for (const std::string& cause : small.flags.refusals)
    starter.notes.push_back("left out " + cause);
  KeyValues variables = line.variables;
  variables.erase("CUDA_DEVICE_MAX_CONNECTIONS");  // it depends on the layout
  starter.manifest = small.manifest(variables, {}, "") + "keys:\n";
  for (const auto& [key, path] :
       {std::pair{"folder", std::filesystem::proximate(*checkout, request.runners)},
        {"script", script.lexically_relative(*checkout)}}) {
    starter.manifest +=
        fmt::format("  {}: {{type: string, default: {}}}\n", key, dump_json(path.string()));
  }
  starter.case_file = fmt::format("config: {}\n{}", yaml_mapping(small.config),
                                  layout_matrix(axes_that_fit(small.config), small.layout));
  return starter;
}

}  // namespace fp8check
