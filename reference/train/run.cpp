#include "train/run.h"

#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <torch/version.h>

#include <charconv>
#include <cstdlib>

#include "comm/threads/threads.h"
#include "train/trainer.h"

namespace reference {
namespace {

std::string variable(const char* name, const char* fallback = nullptr) {
  const char* value = std::getenv(name);
  if (!value && !fallback)
    fail(name, " is not set; with nccl, start the ranks through fp8check or torchrun");
  return value ? value : fallback;
}

int number_variable(const char* name) {
  const std::string text = variable(name);
  int value = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0) {
    fail(name, " is '", text, "'; it must be a whole number");
  }
  return value;
}

// From torchrun's variables. Throws unless they describe `ranks` processes.
Rendezvous read_rendezvous(int64_t ranks) {
  Rendezvous rendezvous{.rank = number_variable("RANK"),
                        .world_size = number_variable("WORLD_SIZE"),
                        .local_rank = number_variable("LOCAL_RANK"),
                        .address = variable("MASTER_ADDR"),
                        .port = number_variable("MASTER_PORT"),
                        .store_is_served = variable("TORCHELASTIC_USE_AGENT_STORE", "") == "True",
                        .attempt = variable("TORCHELASTIC_RESTART_COUNT", "0")};
  if (rendezvous.port > UINT16_MAX)
    fail("MASTER_PORT is ", rendezvous.port, "; use at most ", UINT16_MAX);
  if (rendezvous.world_size != ranks || rendezvous.rank >= ranks) {
    fail("this is rank ", rendezvous.rank, " of ", rendezvous.world_size,
         ", but tp * cp * pp * dp is ", ranks, "; start that many processes");
  }
  return rendezvous;
}

void write_start(Record& record, const Device& device) {
  nlohmann::json environment{{"torch", TORCH_VERSION}};
  environment.update(nlohmann::json(device.environment()));
  record.write("start", {{"version", 1}, {"environment", environment}});
  record.flush();
}

void write_end(Record& record, const Rank& rank) {
  const Features::Counts& counts = rank.features.counts();
  if (!rank.config.exact() && counts.contains("fp8.emulated")) {
    const char* share = counts.contains("fp8.tensor_cores") ? "some " : "";
    const char* cause = rank.device.has_tensor_cores()
                            ? "this GPU has no kernel for their scales or shapes"
                            : "this device has no FP8 tensor cores";
    record.write(
        "note",
        {{"text", concat(share, name_of(rank.config.fp8), " GEMMs were emulated: ", cause)}});
  }
  record.write("end", {{"features", counts}});
  record.flush();
}

void train_rank(const Config& config, const std::filesystem::path& out, Transport& transport,
                const Device& device) {
  at::init_num_threads();
  const c10::InferenceMode no_autograd;
  const c10::DeviceGuard on_device(device.where());
  Record record(out, transport.rank());
  write_start(record, device);
  try {
    Rank rank(config, transport, device);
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
    const std::unique_ptr<Device> gpu = make_gpu(cuda, rendezvous.local_rank % cuda.device_count());
    const c10::DeviceGuard on_device(gpu->where());
    train_rank(config, out, *cuda.connect_nccl(rendezvous, config.stream_delay), *gpu);
  } catch (const std::exception& error) {
    throw RankError(rendezvous.rank, error);
  }
}

}  // namespace

void run(const Config& config, const std::filesystem::path& out) {
  at::set_num_threads(1);
  if (config.transport == TransportKind::kNccl) {
    run_nccl_rank(config, out);
    return;
  }
  const std::unique_ptr<Device> device =
      config.device == DeviceKind::kCuda ? make_gpu(load_cuda(), 0) : make_cpu();
  run_thread_ranks(static_cast<int>(config.ranks()),
                   [&](Transport& transport) { train_rank(config, out, transport, *device); });
}

}  // namespace reference
