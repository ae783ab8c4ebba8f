#include "harness/plan/device_choice.h"

#include <fmt/format.h>

#include <algorithm>

namespace fp8check {
namespace {

bool runs_on(const Transport& transport, const std::string& device) {
  return is_in(device, transport.devices);
}

// Those that the request leaves; a trainer that declares none takes any name on trust.
std::vector<Transport> transports_for(const Manifest& manifest, const std::string& wanted) {
  std::vector<Transport> transports = manifest.transports;
  if (wanted.empty()) return transports;
  if (!manifest.declares_transports && wanted != "nccl") return {{wanted, {"cpu", "cuda"}}};
  std::erase_if(transports, [&](const Transport& known) { return known.name != wanted; });
  return transports;
}

[[noreturn]] void refuse_without_gpu(const std::string& flag, const Machine& machine,
                                     const Manifest& manifest) {
  std::string remedy = "run on a machine with an NVIDIA GPU, or leave the flag out";
  for (const Transport& transport : manifest.transports) {
    if (manifest.declares_transports && runs_on(transport, "cpu")) {
      remedy += fmt::format(" to use the CPU with --transport {}", transport.name);
      break;
    }
  }
  throw InputError({flag}, "this needs a GPU, and there is none: " + machine.why_no_gpu, remedy);
}

std::string choose_device(const std::vector<Transport>& transports, const DeviceRequest& request,
                          const Machine& machine, const Manifest& manifest) {
  const auto any_on = [&](const std::string& device) {
    return std::any_of(transports.begin(), transports.end(),
                       [&](const Transport& transport) { return runs_on(transport, device); });
  };
  const bool has_gpu = !machine.gpus.empty();
  if (request.device == "cuda" && !has_gpu && !machine.remote) {
    refuse_without_gpu("--device cuda", machine, manifest);
  }
  if (!request.transport.empty() && !transports.empty()) {
    const std::string flag = "--transport " + request.transport;
    if (!any_on("cpu") && !has_gpu && !machine.remote) refuse_without_gpu(flag, machine, manifest);
    if (!request.device.empty() && !any_on(request.device)) {
      throw InputError({flag}, "this transport does not run on --device " + request.device,
                       "leave one of the two flags out");
    }
  }
  if (!request.device.empty()) return request.device;
  return any_on("cuda") && (has_gpu || !any_on("cpu")) ? "cuda" : "cpu";
}

std::optional<std::string> shortfall(const Requirement& need, const Scope& scope,
                                     const DeviceChoice& device_choice, const Machine& machine,
                                     const PackageVersions& installed) {
  for (const auto& [name, range] : need.packages) {
    const auto found = installed.find(name);
    if (found == installed.end()) {
      return fmt::format("needs the Python package {}{}, which is not installed", name, range.text);
    }
    const std::optional<bool> fits =
        range.text.empty() ? true : machine.admits(range.text, found->second);
    if (!fits) {
      throw InputError(range.where, fmt::format("`{}` is no version range", range.text),
                       "write it as pip does, such as \">=1.10,<2\"");
    }
    if (!*fits) {
      return fmt::format("needs {}{}, and {} is installed", name, range.text, found->second);
    }
  }
  if (machine.remote) return std::nullopt;
  const int64_t usable = device_choice.device == "cuda" ? std::ssize(machine.gpus) : 0;
  if (const int64_t wanted = need.gpus.absent() ? 0 : need.gpus.integer(scope); wanted > usable) {
    return fmt::format("needs {}, and has {}", counted(wanted, "GPU"), usable);
  }
  if (need.compute_capability > 0 && usable == 0) {
    return fmt::format("needs a GPU of compute capability {:.1f}", need.compute_capability);
  }
  for (const Gpu& gpu : machine.gpus) {
    if (gpu.compute_capability < need.compute_capability) {
      return fmt::format("needs compute capability {:.1f}, and the {} has {:.1f}",
                         need.compute_capability, gpu.name, gpu.compute_capability);
    }
  }
  return std::nullopt;
}

}  // namespace

DeviceChoice place(const Case& subject, const DeviceRequest& request, const Machine& machine) {
  const Manifest& manifest = subject.file->trainer;
  const std::vector<Transport> transports = transports_for(manifest, request.transport);
  DeviceChoice device_choice{.device = choose_device(transports, request, machine, manifest),
                             .transport = request.transport};
  const int available = machine.remote ? subject.ranks : static_cast<int>(machine.gpus.size());
  device_choice.context = {
      {"ranks", subject.ranks}, {"device", device_choice.device}, {"gpus", available}};

  const Transport* chosen = nullptr;
  for (const Transport& transport : transports) {
    if (!runs_on(transport, device_choice.device)) continue;
    chosen = &transport;  // the last is used where no `default` holds
    device_choice.context["transport"] = transport.name;
    if (transport.is_default.holds({subject.config, &device_choice.context, &subject.file->keys}))
      break;
  }
  if (chosen == nullptr) {
    device_choice.unsupported =
        transports.empty()
            ? fmt::format("the trainer {} has no transport `{}`", manifest.name, request.transport)
            : fmt::format("the trainer {} does not run on {}", manifest.name, device_choice.device);
  } else {
    device_choice.transport = chosen->name;
    if (device_choice.device == "cuda") {
      device_choice.gpus = std::min(available, chosen->one_gpu ? 1 : subject.ranks);
      if (available == 0) device_choice.unsupported = "needs a GPU: " + machine.why_no_gpu;
    }
  }
  device_choice.context["transport"] = device_choice.transport;
  return device_choice;
}

Strings required_packages(const std::vector<Case>& cases) {
  std::set<std::string> names;
  const CaseFile* previous = nullptr;
  for (const Case& subject : cases) {
    if (std::exchange(previous, subject.file.get()) == subject.file.get()) continue;
    for (const Requirement& need : subject.file->trainer.requirements) {
      for (const auto& package : need.packages) names.insert(package.first);
    }
  }
  return {names.begin(), names.end()};
}

std::optional<std::string> unmet_requirement(const Case& subject, const DeviceChoice& device_choice,
                                             const Machine& machine,
                                             const PackageVersions& installed) {
  const Manifest& manifest = subject.file->trainer;
  const TemplateScope scope{{subject.config, &device_choice.context, &subject.file->keys},
                            manifest.maps};
  for (const Requirement& need : manifest.requirements) {
    if (!need.when.holds(scope.values)) continue;
    if (need.refusal) return need.refusal->describe(scope);
    if (const auto lack = shortfall(need, scope.values, device_choice, machine, installed)) {
      return need.reason ? *lack + ": " + need.reason->describe(scope) : *lack;
    }
  }
  return std::nullopt;
}

}  // namespace fp8check
