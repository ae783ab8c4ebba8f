#include "harness/launch/machine_probe.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "harness/base/json.h"
#include "harness/launch/helper.h"
#include "harness/launch/pip.h"

namespace fp8check {
namespace {

// A container's CPU limit shows in its cgroup, not in its affinity.
int usable_cores() {
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  double quota = 0;
  double period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0) {
    cores = std::min(cores, static_cast<int>(std::ceil(quota / period)));
  }
  return cores;
}

std::string cpu_model() {
  std::ifstream info("/proc/cpuinfo");
  std::map<std::string, std::string> fields;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const size_t colon = line.find(':');
    fields[std::string(trim(line.substr(0, colon)))] = trim(line.substr(colon + 1));
  }
  // Virtual machines give several generations one name, and their kernels differ in the last bit.
  if (fields.contains("model name") && fields.contains("model")) {
    return fields["model name"] + " (family " + fields["cpu family"] + ", model " +
           fields["model"] + ")";
  }
  return fields.contains("CPU part") ? "Arm CPU part " + fields["CPU part"] : "unknown CPU";
}

std::vector<Gpu> parse_gpu_table(const std::string& table) {
  std::vector<Gpu> gpus;
  for (const std::string& line : split(table, '\n')) {
    const Strings cells = split(line, ',');
    if (cells.size() != 5) continue;
    gpus.push_back({std::string(trim(cells[0])), std::string(trim(cells[1])),
                    parse_real(trim(cells[2])).value_or(0),
                    parse_integer(trim(cells[3])).value_or(0), std::string(trim(cells[4]))});
  }
  return gpus;
}

// As CUDA reads the variable: indices, UUID prefixes or MIG instances, up to the first bad entry.
std::vector<Gpu> visible_gpus(const std::vector<Gpu>& all, const std::string& visible) {
  std::vector<Gpu> gpus;
  for (const std::string& entry : split(visible, ',')) {
    const std::string name(trim(entry));
    const auto index = parse_integer(name);
    const auto found = std::find_if(all.begin(), all.end(), [&](const Gpu& gpu) {
      return index ? &gpu - all.data() == *index
                   : name.starts_with("MIG-") || (!name.empty() && gpu.uuid.starts_with(name));
    });
    if (found == all.end()) break;
    gpus.push_back(*found);
    if (name.starts_with("MIG-")) gpus.back().uuid = name;
  }
  return gpus;
}

void find_gpus(Machine& machine, ForkServer& fork_server, const Environment& environment) {
  const Captured table =
      capture_output(fork_server,
                     {"nvidia-smi", "--query-gpu=uuid,name,compute_cap,memory.total,driver_version",
                      "--format=csv,noheader,nounits"},
                     environment);
  if (table.succeeded) machine.gpus = parse_gpu_table(table.output);
  if (machine.gpus.empty()) {
    machine.why_no_gpu =
        table.succeeded ? "nvidia-smi lists none" : printable(split(table.output, '\n').front());
    return;
  }
  const auto visible = environment.variables.find("CUDA_VISIBLE_DEVICES");
  if (visible == environment.variables.end()) return;
  machine.gpus = visible_gpus(machine.gpus, visible->second);
  if (machine.gpus.empty()) machine.why_no_gpu = "CUDA_VISIBLE_DEVICES hides all GPUs";
}

PackageVersions installed_packages(const Strings& names, ForkServer& fork_server,
                                   const Environment& environment, const LaunchOptions& launch) {
  constexpr const char* kProgram = R"(
import importlib.metadata as metadata, sys
for name in sys.argv[1:]:
    try:
        print("fp8check-package", name, metadata.version(name))
    except metadata.PackageNotFoundError:
        pass
)";
  Strings command{environment.python(), "-c", kProgram};
  command.insert(command.end(), names.begin(), names.end());
  const std::string host = launch.hosts.empty() ? "localhost" : launch.hosts.front();
  const Captured answer =
      capture_output(fork_server, behind_prefix(launch.prefix, host, command), environment);
  if (!answer.succeeded) {
    throw InputError(
        {environment.python()},
        "this Python cannot be asked for its packages: " + std::string(trim(answer.output)),
        "set FP8CHECK_PYTHON to the Python that runs the trainer");
  }
  PackageVersions versions;
  for (const std::string& line : split(answer.output, '\n')) {
    const Strings words = split(trim(line), ' ');
    if (words.size() == 3 && words[0] == "fp8check-package") versions[words[1]] = words[2];
  }
  return versions;
}

// Asks `packaging`, which pip and setuptools each carry a copy of.
std::optional<bool> range_admits(const std::string& range, const std::string& version,
                                 ForkServer& fork_server, const Environment& environment,
                                 const LaunchOptions& launch) {
  constexpr const char* kProgram = R"(
import contextlib, importlib, sys
for home in ("", "pip._vendor.", "setuptools._vendor."):
    with contextlib.suppress(ImportError):
        library = importlib.import_module(home + "packaging.specifiers")
        break
else:
    sys.exit("it has neither `packaging` nor pip")
wanted, version = sys.argv[1:]
try:
    wanted = library.SpecifierSet("==" + wanted if wanted[0].isdigit() else wanted)
except ValueError:
    print("fp8check-range invalid")
else:
    try:
        print("fp8check-range", wanted.contains(version, prereleases=True))
    except ValueError:
        print("fp8check-range False")
)";
  const std::string host = launch.hosts.empty() ? "localhost" : launch.hosts.front();
  const Strings command{environment.python(), "-c", kProgram, range, version};
  const Captured answer =
      capture_output(fork_server, behind_prefix(launch.prefix, host, command), environment);
  if (!answer.succeeded) {
    throw InputError({environment.python()},
                     "this Python cannot compare versions: " + std::string(trim(answer.output)),
                     "install `packaging` in it");
  }
  if (answer.output.find("fp8check-range invalid") != std::string::npos) return std::nullopt;
  return answer.output.find("fp8check-range True") != std::string::npos;
}

}  // namespace

Machine probe_machine(const std::shared_ptr<ForkServer>& fork_server,
                      const Environment& environment, const LaunchOptions& launch) {
  Machine machine{.cores = usable_cores(), .cpu = cpu_model(), .remote = places_remotely(launch)};
  find_gpus(machine, *fork_server, environment);
  machine.packages = [fork_server, environment, launch](const Strings& names) {
    return installed_packages(names, *fork_server, environment, launch);
  };
  using Answers = std::map<std::pair<std::string, std::string>, std::optional<bool>>;
  machine.admits = [fork_server, environment, launch, known = std::make_shared<Answers>()](
                       const std::string& range, const std::string& version) {
    if (!known->contains({range, version}))
      (*known)[{range, version}] = range_admits(range, version, *fork_server, environment, launch);
    return known->at({range, version});
  };
  machine.install = [fork_server, environment, launch](const std::string& pin) {
    return pip_install(pin, *fork_server, environment, launch);
  };
  return machine;
}

}  // namespace fp8check
