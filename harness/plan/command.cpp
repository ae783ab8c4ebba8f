#include "harness/plan/command.h"

#include "harness/cases/case_file.h"
#include "harness/plan/install.h"

namespace fp8check {
namespace {

Config launch_context(const RunSpec& spec, const PhaseSpec& phase, const LaunchSite& site,
                      const Environment& environment) {
  Config context = {{"ranks", phase.ranks},
                    {"device", spec.device},
                    {"transport", spec.transport},
                    {"gpus", spec.gpus},  // the command sees no others, so not the machine's count
                    {"phase", phase.name},
                    {"out", site.out.string()},
                    {"scratch", site.scratch.string()},
                    {"config", site.config_file.string()},
                    {"port", site.port},
                    {"python", environment.python()},
                    {"bin", environment.bin.string()},
                    {"here", spec.file->trainer.folder().string()}};
  if (site.rank) context["rank"] = *site.rank;
  return context;
}

std::string python_path_of(const Command& command, const Environment& environment) {
  const auto stated = command.variables.find("PYTHONPATH");
  return stated != command.variables.end() ? stated->second
                                           : environment.get("PYTHONPATH").value_or("");
}

void attach_probe(Command& command, const Json& probe, const Environment& environment) {
  if (probe.is_null() || parse_switch(value_text(probe)) == std::optional(false)) return;
  command.variables["FP8CHECK_PROBE"] = dump_json(probe);
  const Path package = environment.get("FP8CHECK_PACKAGE")
                           .value_or(environment.home / "runners" / "python" / "fp8check");
  const std::string rest = python_path_of(command, environment);
  command.variables["PYTHONPATH"] = (package / "boot").string() + (rest.empty() ? "" : ":" + rest);
}

}  // namespace

Command render_command(const RunSpec& spec, const PhaseSpec& phase, const LaunchSite& site,
                       const Environment& environment) {
  const Manifest& manifest = spec.file->trainer;
  const Config context = launch_context(spec, phase, site, environment);
  const TemplateScope scope{
      {phase.config, &context, &spec.file->keys}, manifest.maps, &environment};
  Command command{.arguments = manifest.command.all(scope),
                  .cwd = manifest.folder() / manifest.cwd.first(scope).value_or(""),
                  .worker = manifest.worker.all(scope)};
  if (command.arguments.empty()) {
    throw InputError(manifest.command.where(), "the command is empty for " + spec.id,
                     "start it with the program to run");
  }
  if (phase.declared != nullptr) {
    const Strings more = phase.declared->args.all(scope);
    command.arguments.insert(command.arguments.end(), more.begin(), more.end());
  }
  for (const auto& [name, alternatives] : manifest.env) {
    if (const auto value = alternatives.first(scope)) command.variables[name] = *value;
  }
  command.variables["FP8CHECK_OUT"] = site.out.string();
  command.variables["FP8CHECK_CONFIG"] = site.config_file.string();
  command.variables["FP8CHECK_FIRST_STEP"] = std::to_string(phase.first_step);
  command.variables["FP8CHECK_LAST_STEP"] = std::to_string(phase.last_step);
  if (phase.traced_step > 0)
    command.variables["FP8CHECK_TRACE_STEP"] = std::to_string(phase.traced_step);
  if (!phase.routes.empty()) command.variables["FP8CHECK_ROUTES"] = phase.routes.string();
  // `seed` has arrived also where only a probe that the script attaches reads it.
  if (!spec.keys_in_config_file.empty() && spec.keys_in_config_file != Strings{"seed"})
    command.variables["FP8CHECK_PROBE_CONFIG"] = site.probe_config_file().string();
  if (!spec.packages.empty()) {
    command.variables["PYTHONPATH"] =
        python_path(spec.packages, python_path_of(command, environment));
  }
  attach_probe(command, manifest.probe.resolve(scope), environment);
  return command;
}

Json trainer_config(const RunSpec& spec, const PhaseSpec& phase, const LaunchSite& site) {
  Json config = phase.config;
  config["device"] = spec.device;
  config["transport"] = spec.transport;
  config["scratch"] = site.scratch.string();
  config["capture"] = spec.capture;
  if (spec.perturb > 0) config["perturb"] = spec.perturb;
  return config;
}

Environment with_hidden_values(Environment environment) {
  for (auto& [name, value] : environment.variables) {
    if (name != "FP8CHECK_PYTHON") value = "$" + name;
  }
  return environment;
}

}  // namespace fp8check
