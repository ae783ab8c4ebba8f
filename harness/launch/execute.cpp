#include "harness/launch/execute.h"

#include <fmt/format.h>

#include "harness/cases/case_file.h"
#include "harness/launch/locks.h"
#include "harness/launch/open_watch.h"
#include "harness/launch/supervise.h"

namespace fp8check {
namespace {

// A stale RANK, from a harness that itself runs under torchrun, must not reach a trainer.
Variables inherited_variables(const Environment& environment) {
  Variables variables = environment.variables;
  for (const char* name :
       {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "TORCHELASTIC_RUN_ID",
        "TORCHELASTIC_USE_AGENT_STORE", "FP8CHECK_PROBE", "FP8CHECK_PROBE_CONFIG"}) {
    variables.erase(name);
  }
  return variables;
}

Variables overlaid(Variables base, const Variables& top) {
  for (const auto& [name, value] : top) base[name] = value;
  return base;
}

TaskSpec task_for(const LaunchedProcess& launched, const Path& folder,
                  const Environment& environment) {
  const Command& command = launched.command;
  const Variables inherited = inherited_variables(environment);
  TaskSpec task{.rank = launched.rank,
                .log = folder / (launched.name + ".log"),
                .is_srun = launched.is_srun,
                .process = {command.arguments,
                            overlaid(overlaid(inherited, launched.rendezvous), command.variables),
                            command.cwd}};
  if (!command.worker.empty()) {
    task.worker = {command.worker, overlaid(inherited, command.variables), command.cwd};
    for (const char* name :
         {"FP8CHECK_OUT", "FP8CHECK_CONFIG", "FP8CHECK_PROBE", "FP8CHECK_PROBE_CONFIG",
          "FP8CHECK_FIRST_STEP", "FP8CHECK_LAST_STEP"}) {
      task.worker->variables.erase(name);
    }
  }
  return task;
}

bool writes_record(const RunSpec& spec) {
  return spec.metrics == "record" ||
         (spec.metrics.is_object() && spec.metrics.value("reader", Json()) == "record");
}

// Secrets reach a command through `{env.X}`, so what is stored names the variables instead.
Strings command_to_store(LaunchRequest request) {
  request.to_store = true;
  return processes_for(request).front().command.arguments;
}

void run_phase(const Executor& executor, const LaunchRequest& request, OutputWatcher& watcher,
               PhaseOutcome& outcome) {
  const LaunchSite& site = request.site;
  std::filesystem::create_directories(site.out);
  write_json(site.config_file, trainer_config(request.spec, request.phase, site));
  std::optional<OpenWatch> watch;
  if (!request.spec.keys_in_config_file.empty()) {
    std::filesystem::copy_file(site.config_file, site.probe_config_file());
    watch.emplace(site.config_file);
  }
  std::vector<TaskSpec> tasks;
  for (const LaunchedProcess& process : processes_for(request)) {
    TaskSpec& task =
        tasks.emplace_back(task_for(process, site.config_file.parent_path(), executor.environment));
    task.tap = [&watcher, log = task.log](std::string_view text) { watcher.printed(log, text); };
  }
  for (const std::string& word : command_to_store(request))
    outcome.command.push_back(outcome.secrets->scrub(word));
  const CaseFile& file = *request.spec.file;
  watcher.phase_begins(outcome);
  supervise(tasks,
            {executor.fork_server, request.phase.ranks, file.timeout, file.stall,
             writes_record(request.spec), executor.stop, executor.workers},
            outcome);
  outcome.opened_config = watch && watch->was_opened();
  watcher.phase_ended(outcome);
}

void require_program(const ProcessSpec& process, const RunSpec& spec,
                     const LaunchOptions& options) {
  const Manifest& manifest = spec.file->trainer;
  if (!std::filesystem::is_directory(process.cwd)) {
    throw InputError(manifest.cwd.where(),
                     fmt::format("there is no folder {}", process.cwd.string()),
                     "`cwd` is relative to the manifest's folder");
  }
  if (find_program(process)) return;
  const bool wrapped = options.launcher != "local" || !options.prefix.empty();
  const Location where = !wrapped                 ? manifest.command.where()
                         : options.prefix.empty() ? Location{"--launcher"}
                                                  : Location{"--prefix"};
  throw InputError(
      where,
      fmt::format("the program `{}` is not there, or is not executable", process.arguments.front()),
      fmt::format("install or build it; a relative path starts at {}", process.cwd.string()));
}

}  // namespace

std::string Executor::vet(const RunSpec& spec) const {
  const std::vector<Gpu> gpus(machine.remote ? 0 : spec.gpus);
  try {
    for (const PhaseSpec& phase : spec.phases) {
      const LaunchedProcess first =
          processes_for({spec, phase, {}, gpus, options, environment}).front();
      require_program(task_for(first, {}, environment).process, spec, options);
    }
  } catch (const CannotLaunch& refusal) {
    return refusal.what();
  }
  return "";
}

void Executor::learn_secrets(const Manifest& manifest, Secrets& secrets) const {
  secrets.learn_command(options.prefix);
  secrets.learn_command(options.arguments);
  secrets.learn_command(manifest.command.outline(environment));
  for (const Phase& phase : manifest.phases) secrets.learn_command(phase.args.outline(environment));
  for (const auto& [name, alternatives] : manifest.env) {
    for (const std::string& value : alternatives.outline(environment))
      secrets.learn_variable(name, value);
  }
}

void Executor::learn_secrets(const RunSpec& spec, Secrets& secrets) const {
  for (const PhaseSpec& phase : spec.phases) {
    secrets.learn_json(phase.config);
    const Command command = render_command(spec, phase, {.rank = 0}, environment);
    secrets.learn_command(command.arguments);
    secrets.learn_command(command.worker);
    for (const auto& [name, value] : command.variables) secrets.learn_variable(name, value);
  }
}

RunOutcome Executor::execute(const RunSpec& spec, const Path& folder, const std::vector<Gpu>& gpus,
                             const std::shared_ptr<const Secrets>& secrets,
                             OutputWatcher& watcher) const {
  RunOutcome outcome{.folder = std::filesystem::absolute(folder),
                     .hardware = !gpus.empty()           ? gpus.front().name
                                 : !machine.remote       ? machine.cpu
                                 : spec.device == "cuda" ? "remote GPU"
                                                         : "remote CPU"};
  const int64_t started = monotonic_now();
  const Path scratch = outcome.folder / "scratch";
  for (const PhaseSpec& phase : spec.phases) {
    const Path own = outcome.folder / fmt::format("phase-{}", outcome.phases.size() + 1);
    PhaseOutcome& result = outcome.phases.emplace_back(
        PhaseOutcome{.out = own / "out", .scratch = scratch, .secrets = secrets});
    try {
      std::filesystem::create_directories(scratch);
      if (outcome.phases.size() == 1) fork_server.guard_unscrubbed(outcome.folder);
      const PortLease lease = lease_port(lock_folder(environment));
      const LaunchSite site{result.out, scratch, own / "config.json", lease.port};
      run_phase(*this, {spec, phase, site, gpus, options, environment}, watcher, result);
    } catch (const std::system_error& error) {
      result.ending = Ending::kNotStarted;
      result.detail = error.what();
      result.error = error.code().value();
    }
    result.detail = secrets->scrub(result.detail);
    if (!result.succeeded()) break;
  }
  outcome.seconds = static_cast<double>(monotonic_now() - started) * 1e-9;
  return outcome;
}

}  // namespace fp8check
