#include "harness/launch/execute.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/secrets.h"
#include "harness/cases/case_file.h"
#include "harness/launch/locks.h"
#include "harness/launch/open_watch.h"
#include "harness/launch/run_folder.h"
#include "harness/launch/stall_watch.h"
#include "harness/launch/supervise.h"

namespace fp8check {
namespace {

constexpr size_t kMostRetries = 2;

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

// A launch that has reported a step had its port, whatever its log says later.
bool lost_its_port(const PhaseOutcome& phase) {
  constexpr size_t kSearched = 1 << 16;
  const auto says_so = [](const ProcessOutcome& process) {
    if (!process.failed()) return false;
    const std::string tail = lower(read_tail(process.log, kSearched));
    return tail.find("address already in use") != std::string::npos ||
           tail.find("eaddrinuse") != std::string::npos;
  };
  return std::ranges::any_of(phase.processes, says_so) && !record_progress(phase.out, {}).trained;
}

bool writes_record(const RunSpec& spec) {
  return spec.metrics == "record" ||
         (spec.metrics.is_object() && spec.metrics.value("reader", Json()) == "record");
}

// Secrets reach a command through `{env.X}`, so what is stored names the variables instead.
Strings command_to_store(const LaunchRequest& request) {
  const Environment hidden = with_hidden_values(request.environment);
  const LaunchRequest safe{request.spec, request.phase,   request.site,
                           request.gpus, request.options, hidden};
  return processes_for(safe).front().command.arguments;
}

void run_phase(const Executor& executor, const LaunchRequest& request, PhaseOutcome& outcome) {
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
    tasks.push_back(task_for(process, site.config_file.parent_path(), executor.environment));
  }
  outcome.command = command_to_store(request);
  const CaseFile& file = *request.spec.file;
  supervise(tasks,
            {executor.fork_server, file.timeout, file.stall, writes_record(request.spec),
             executor.stop, executor.workers},
            outcome);
  outcome.opened_config = watch && watch->was_opened();
  const Secrets secrets(executor.environment);
  for (const TaskSpec& task : tasks) secrets.scrub_file(task.log);
  for (std::string& word : outcome.command) word = secrets.scrub(word);
}

// Returns the port of the last phase that was launched.
int attempt(const Executor& executor, const RunSpec& spec, const std::vector<Gpu>& gpus,
            RunOutcome& outcome) {
  outcome.phases.clear();
  const Path scratch = outcome.folder / "scratch";
  int port = 0;
  for (const PhaseSpec& phase : spec.phases) {
    const Path folder = outcome.folder / fmt::format("phase-{}", outcome.phases.size() + 1);
    PhaseOutcome& result = outcome.phases.emplace_back(PhaseOutcome{folder / "out", scratch});
    try {
      if (outcome.phases.size() == 1) clear_run_folder(outcome.folder);
      std::filesystem::create_directories(scratch);
      const PortLease lease = lease_port(lock_folder(executor.environment));
      port = lease.port;
      const LaunchSite site{result.out, scratch, folder / "config.json", port};
      run_phase(executor, {spec, phase, site, gpus, executor.options, executor.environment},
                result);
    } catch (const std::system_error& error) {
      result.ending = Ending::kNotStarted;
      result.detail = error.what();
    }
    if (!result.succeeded()) break;
  }
  return port;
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

RunOutcome Executor::execute(const RunSpec& spec, const Path& folder,
                             const std::vector<Gpu>& gpus) const {
  RunOutcome outcome{.folder = std::filesystem::absolute(folder),
                     .hardware = !gpus.empty()           ? gpus.front().name
                                 : !machine.remote       ? machine.cpu
                                 : spec.device == "cuda" ? "remote GPU"
                                                         : "remote CPU"};
  const int64_t started = monotonic_now();
  for (;;) {
    const int port = attempt(*this, spec, gpus, outcome);
    if (outcome.retries.size() == kMostRetries || !lost_its_port(outcome.phases.back())) break;
    outcome.retries.push_back(fmt::format("a port was in use (MASTER_PORT was {})", port));
  }
  outcome.seconds = static_cast<double>(monotonic_now() - started) * 1e-9;
  return outcome;
}

}  // namespace fp8check
