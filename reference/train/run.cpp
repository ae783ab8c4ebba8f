#include "train/run.h"

#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <torch/version.h>

#include "comm/threads/threads.h"
#include "train/rendezvous.h"
#include "train/trainer.h"

namespace reference {
namespace {

void write_start(Record& record, const Cuda* cuda) {
  nlohmann::json environment{{"torch", TORCH_VERSION}};
  if (cuda) environment.update(cuda->environment());
  record.write("start", {{"version", 1}, {"environment", environment}});
  record.flush();
}

void write_end(Record& record, const Rank& rank) {
  const Features::Counts& counts = rank.features.counts();
  if (!rank.config.exact() && counts.contains("fp8.emulated")) {
    const char* share = counts.contains("fp8.tensor_cores") ? "some " : "";
    const char* cause = rank.cuda ? "this GPU has no kernel for their scales or shapes"
                                  : "a CPU has no tensor cores";
    record.write("note",
                 {{"text", concat(share, rank.config.fp8, " GEMMs were emulated: ", cause)}});
  }
  record.write("end", {{"features", counts}});
  record.flush();
}

void train_rank(const Config& config, const std::filesystem::path& out, Transport& transport,
                at::Device device, const Cuda* cuda) {
  at::init_num_threads();
  const c10::InferenceMode no_autograd;
  const c10::DeviceGuard on_device(device);
  Record record(out, transport.rank());
  write_start(record, cuda);
  try {
    Rank rank(config, transport, device, cuda);
    Trainer(rank, transport, record).run();
    transport.finish();
    write_end(record, rank);
  } catch (const Aborted&) {
    throw;
  } catch (const std::exception& error) {
    record.write("error", {{"message", message_of(error)}});
    throw;
  }
}

void run_nccl_rank(const Config& config, const std::filesystem::path& out) {
  const Rendezvous rendezvous = read_rendezvous(config.ranks());
  try {
    const Cuda& cuda = load_cuda();
    const at::Device device(
        at::kCUDA, static_cast<at::DeviceIndex>(rendezvous.local_rank % cuda.device_count()));
    const c10::DeviceGuard on_device(device);
    train_rank(config, out, *cuda.connect_nccl(rendezvous, config.stream_delay), device, &cuda);
  } catch (const std::exception& error) {
    throw RankError(rendezvous.rank, error);
  }
}

}  // namespace

void run(const Config& config, const std::filesystem::path& out) {
  validate(config);
  validate_layer_selections(config);
  at::set_num_threads(1);
  if (config.transport == "nccl") {
    run_nccl_rank(config, out);
    return;
  }
  const Cuda* cuda = config.device == "cuda" ? &load_cuda() : nullptr;
  const at::Device device = cuda ? at::Device(at::kCUDA, 0) : at::Device(at::kCPU);
  run_thread_ranks(static_cast<int>(config.ranks()),
                   [&](Transport& transport) { train_rank(config, out, transport, device, cuda); });
}

}  // namespace reference
