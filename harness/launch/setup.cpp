#include "harness/launch/setup.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace fp8check {
namespace {

bool mentions(const Manifest& manifest, std::string_view text) {
  return std::ranges::any_of(manifest.command.outline({}), [&](const std::string& word) {
    return word.find(text) != std::string::npos;
  });
}

bool needs_torch(const Manifest& manifest) {
  const auto names_torch = [](const Requirement& rule) { return rule.packages.contains("torch"); };
  const Node probe = manifest.probe.without_templates();
  const bool probed =
      !probe.where.file.empty() && !(probe.is_scalar() && parse_switch(probe.text) == false);
  return probed || mentions(manifest, "fp8check.trainers.") ||
         mentions(manifest, "torch.distributed.run") ||
         std::ranges::any_of(manifest.requirements, names_torch);
}

}  // namespace

void require_setup(const std::vector<const Manifest*>& manifests, const LaunchOptions& launch,
                   const Environment& environment) {
  const Strings lacking = split(environment.get("FP8CHECK_LACKS").value_or(""), ' ');
  const auto needs_core = [](const Manifest* manifest) {
    return mentions(*manifest, "fp8check-reference");
  };
  if (is_in("core", lacking) && std::ranges::any_of(manifests, needs_core))
    throw SetupNeeded{"core"};
  // Behind a prefix, the trainer's Python is not this machine's.
  if (!is_in("torch", lacking) || !launch.prefix.empty()) return;
  for (const Manifest* manifest : manifests) {
    if (launch.launcher == "torchrun" || needs_torch(*manifest)) throw SetupNeeded{"torch"};
  }
}

void restart_after_setup(const SetupNeeded& needed, char** arguments) {
  const std::string script = Environment::of_this_process().get("FP8CHECK_SETUP").value_or("");
  setenv("FP8CHECK_NEEDS", needed.part.c_str(), 1);
  execv(script.c_str(), arguments);
  throw_errno("run", script);
}

}  // namespace fp8check
