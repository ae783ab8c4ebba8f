#include "harness/diagnose/doctor.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <sstream>

#include "harness/run/origin.h"

namespace fp8check {
namespace {

constexpr uintmax_t kMib = 1U << 20U;
constexpr uintmax_t kSharedMemoryForNccl = 1024 * kMib;

constexpr std::string_view kTorchQuestion = R"(
import torch
nccl = torch.version.cuda and torch.distributed.is_nccl_available() and torch.cuda.nccl.version()
print("torch:", torch.__version__, torch.version.cuda or "none",
      ".".join(map(str, nccl)) if nccl else "none", torch.cuda.is_available() and torch.cuda.device_count() or 0)
)";

Strings words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

void observe_gpus(const Host& host, std::vector<Observation>& found) {
  const std::vector<Gpu>& gpus = host.machine.gpus;
  if (gpus.empty())
    return found.push_back(
        {"GPUs", "none: " + host.machine.why_no_gpu + "\nFP8 GEMMs are emulated on the CPU"});
  for (size_t i = 0; i < gpus.size(); ++i) {
    found.push_back({fmt::format("GPU {}", i),
                     fmt::format("{}, {} MiB, compute capability {:.1f}\n{}", gpus[i].name,
                                 with_commas(gpus[i].memory_mib), gpus[i].compute_capability,
                                 fp8_support(gpus[i].compute_capability))});
  }
  found.push_back({"driver", gpus[0].driver});
  found.push_back(
      gpus.size() == 1
          ? Observation{"peer access", "one GPU: NCCL ranks share it, over the loopback interface"}
          : peer_access(host.ask({"nvidia-smi", "topo", "-p2p", "r"}).output));
}

void observe_torch(const Host& host, std::vector<Observation>& found) {
  const std::string python = host.environment.python();
  const Strings command =
      behind_prefix(host.launch.prefix, "localhost", {python, "-c", std::string(kTorchQuestion)});
  const Strings lines = split(trim(host.ask(command).output), '\n');
  for (const std::string& line : lines) {
    const Strings words = words_of(line);
    if (words.size() != 5 || words[0] != "torch:") continue;
    Observation torch{"torch", fmt::format("{} in {}, CUDA {}", words[1], python, words[2])};
    if (!host.machine.gpus.empty() && words[4] == "0") {
      torch.advice = "torch sees none of the GPUs: install a CUDA build that this driver supports";
    }
    found.insert(found.end(), {torch, {"NCCL", words[3]}});
    return;
  }
  found.push_back({"torch", fmt::format("{} cannot import it: {}", python, lines.back()),
                   "for Python trainers, install it or set FP8CHECK_PYTHON"});
  found.push_back({"NCCL", "unknown without torch"});
}

Observation observe_packages(const Host& host) {
  const Strings names = {"megatron-core", "torchao", "transformer-engine"};
  try {
    const PackageVersions installed = host.machine.packages(names);
    Strings lines;
    for (const std::string& name : names)
      lines.push_back(name + " " +
                      (installed.contains(name) ? installed.at(name) : "is not installed"));
    return {"packages", join(lines, "\n")};
  } catch (const InputError& error) {
    return {"packages", error.problems().at(0).cause, error.problems()[0].remedy};
  }
}

void observe_memory(const Host& host, std::vector<Observation>& found) {
  const bool matters = !host.machine.gpus.empty();
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space("/dev/shm", error);
  const uintmax_t shared = error ? 0 : space.available;
  found.push_back({"shared memory",
                   with_commas(static_cast<int64_t>(shared / kMib)) + " MiB free in /dev/shm",
                   matters && shared < kSharedMemoryForNccl / 2
                       ? "NCCL may run out: start the container with --shm-size=1g"
                       : ""});
  rlimit locked{};
  if (getrlimit(RLIMIT_MEMLOCK, &locked) != 0) return;
  const bool unlimited = locked.rlim_cur == RLIM_INFINITY;
  found.push_back(
      {"locked memory",
       unlimited ? "unlimited" : with_commas(static_cast<int64_t>(locked.rlim_cur >> 10U)) + " KiB",
       matters && !unlimited
           ? "NCCL over InfiniBand needs more: start the container with --ulimit memlock=-1"
           : ""});
}

Observation observe_variables(const Host& host) {
  const Json origin = describe_origin({}, {}, host);
  Strings lines;
  for (const auto& [name, value] : origin.at("variables").items())
    lines.push_back(name + "=" + value_text(value));
  return {"variables", lines.empty() ? "none that would change a run" : join(lines, "\n")};
}

FileProspect prospect_of(const std::vector<Case>& cases, const RunOptions& options,
                         const Host& host) {
  std::map<std::string, int64_t> places, obstacles;
  try {
    for (const PlannedCase& planned : plan_cases(cases, options, host).cases) {
      ++(planned.unsupported.empty()
             ? places[planned.device_choice.device + " with " + planned.device_choice.transport]
             : obstacles[planned.unsupported]);
    }
  } catch (const InputError& error) {
    obstacles[error.problems().at(0).cause + "; " + error.problems()[0].remedy] = std::ssize(cases);
  }
  Strings runnable, others;
  for (const auto& [place, count] : places)
    runnable.push_back(fmt::format("{} on {}", counted(count, "case"), place));
  for (const auto& [reason, count] : obstacles)
    others.push_back(fmt::format("{} cannot run: {}", counted(count, "case"), reason));
  return {display_path(cases.at(0).file->path), runnable, others};
}

}  // namespace

std::string fp8_support(double compute_capability) {
  if (compute_capability < 8.9) return "no FP8 tensor cores: those need compute capability 8.9";
  if (compute_capability < 9)
    return "FP8 tensor cores for per-tensor scales; block needs 9.0, and MXFP8 10.0";
  if (compute_capability < 10 || compute_capability >= 12)
    return "FP8 tensor cores for per-tensor, rowwise and block scales; MXFP8 needs 10.x";
  return "FP8 tensor cores for per-tensor, rowwise, block and MXFP8 scales";
}

Observation peer_access(const std::string& matrix) {
  Strings lacking;
  size_t rows = 0;
  for (const std::string& line : split(printable(matrix), '\n')) {
    const Strings cells = words_of(line);
    if (cells.size() < 2 || !cells[0].starts_with("GPU") || cells[1].starts_with("GPU")) continue;
    for (size_t column = rows + 1; column + 1 < cells.size(); ++column) {
      if (cells[column + 1] != "OK") lacking.push_back(fmt::format("{}-{}", rows, column));
    }
    ++rows;
  }
  if (rows == 0) return {"peer access", "unknown: `nvidia-smi topo -p2p r` gave no table"};
  if (lacking.empty()) return {"peer access", "between all GPUs"};
  return {"peer access", "not between " + join(lacking, ", "),
          "NCCL goes through host memory there, and TransformerEngine's TP overlap cannot run"};
}

std::vector<Observation> examine_machine(const Host& host) {
  std::vector<Observation> found = {
      {"fp8check", std::string(release_version())},
      {"CPU", fmt::format("{}, {}", host.machine.cpu, counted(host.machine.cores, "core"))}};
  observe_gpus(host, found);
  observe_torch(host, found);
  found.push_back(observe_packages(host));
  observe_memory(host, found);
  found.push_back(observe_variables(host));
  return found;
}

std::vector<FileProspect> examine_cases(const std::vector<Case>& cases, const RunOptions& options,
                                        const Host& host) {
  std::map<Path, std::vector<Case>> files;
  for (const Case& subject : cases) files[subject.file->path].push_back(subject);
  std::vector<FileProspect> found;
  found.reserve(files.size());
  for (const auto& [path, own] : files) found.push_back(prospect_of(own, options, host));
  return found;
}

}  // namespace fp8check
