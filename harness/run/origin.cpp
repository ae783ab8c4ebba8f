#include "harness/run/origin.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>

#include "harness/base/secrets.h"

namespace fp8check {
namespace {

// Variables that change how a training stack computes or communicates, and those that name the job.
constexpr std::array<std::string_view, 18> kStoredPrefixes{"NCCL_",
                                                           "CUDA_",
                                                           "CUBLAS",
                                                           "CUDNN_",
                                                           "NVTE_",
                                                           "TORCH",
                                                           "PYTORCH_",
                                                           "GLOO_",
                                                           "OMP_",
                                                           "MKL_",
                                                           "UB_",
                                                           "NVIDIA_PYTORCH_VERSION",
                                                           "NVIDIA_TF32_",
                                                           "ATEN_",
                                                           "GITHUB_SHA",
                                                           "GITHUB_RUN_",
                                                           "GITHUB_REPOSITORY",
                                                           "RUNNER_NAME"};

Json stored_variables(const Environment& environment, const Secrets& secrets) {
  Json stored = Json::object();
  for (const auto& variable : environment.variables) {
    const auto is_prefix = [&](std::string_view prefix) {
      return variable.first.starts_with(prefix);
    };
    if (std::any_of(kStoredPrefixes.begin(), kStoredPrefixes.end(), is_prefix) &&
        !names_a_secret(variable.first)) {
      stored[variable.first] = secrets.scrub(variable.second);
    }
  }
  return stored;
}

void add_commit(Json& origin, const Host& host) {
  const Captured commit = host.ask({"git", "rev-parse", "HEAD"});
  if (!commit.succeeded) return;
  origin["commit"] = trim(commit.output);
  // Unlike `git diff`, this never locks the index.
  const Captured changes = host.ask({"git", "diff-index", "--patch", "HEAD", "--"});
  if (!changes.succeeded) return;
  origin["dirty"] = !changes.output.empty();
  if (!changes.output.empty())
    origin["changes"] = fmt::format("{:016x}", stable_hash(changes.output));
}

Json describe_machine(const Machine& machine) {
  Json gpus = Json::array();
  for (const Gpu& gpu : machine.gpus) {
    gpus.push_back({{"name", gpu.name},
                    {"compute_capability", gpu.compute_capability},
                    {"memory_mib", gpu.memory_mib},
                    {"driver", gpu.driver}});
  }
  return {{"cpu", machine.cpu}, {"cores", machine.cores}, {"gpus", gpus}};
}

}  // namespace

std::string_view release_version() {
  return FP8CHECK_VERSION;
}

Json describe_origin(const Strings& arguments, const RunOptions& options, const Host& host) {
  Secrets secrets(host.environment);
  secrets.learn_command(arguments);
  Json origin = {{"fp8check", release_version()},
                 {"started", fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)))},
                 {"arguments", Json::array()},
                 {"options",
                  {{"device", options.device_choice.device},
                   {"transport", options.device_choice.transport},
                   {"launcher", host.launch.launcher},
                   {"golden", options.goldens == GoldenMode::kOff ? "off"
                              : options.golden_folder ? display_path(*options.golden_folder)
                                                      : ""}}},
                 {"machine", describe_machine(host.machine)},
                 {"variables", stored_variables(host.environment, secrets)}};
  for (const std::string& argument : arguments)
    origin["arguments"].push_back(secrets.scrub(argument));
  if (options.repeat > 1) origin["options"]["repeat"] = options.repeat;
  add_commit(origin, host);
  return origin;
}

std::string digest_of_inputs(const std::vector<Case>& cases) {
  std::set<Path> files;
  for (const Case& subject : cases) files.insert({subject.file->path, subject.file->trainer.path});
  uint64_t digest = 0;
  for (const Path& file : files) digest += stable_hash(read_file(file, kLargestJsonFile));
  return fmt::format("{:016x}", digest);
}

Json provenance_of(const Json& origin) {
  Json provenance = Json::object();
  for (const char* key : {"fp8check", "started", "commit", "dirty"}) {
    if (origin.contains(key)) provenance[key] = origin[key];
  }
  return provenance;
}

}  // namespace fp8check
