// All that needs CUDA's headers or libtorch_cuda. cuda_module/ implements it, and is loaded on
// demand, so that a CPU run does not pay for loading them.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "comm/transport.h"
#include "device/launch.h"

namespace reference {

// What torchrun tells a process.
struct Rendezvous {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  std::string address;
  int port = 0;
  bool store_is_served = false;  // by torchrun's agent
  std::string attempt;           // the agent's store outlives a restart
};

class Cuda {
 public:
  virtual ~Cuda() = default;

  virtual int device_count() const = 0;

  // Of the current device: 90 for an H100.
  virtual int compute_capability() const = 0;
  virtual bool has_block_scaled_gemm() const = 0;
  virtual std::map<std::string, std::string> environment() const = 0;

  // Keeps the current stream busy for about that long.
  virtual void delay_current_stream(double milliseconds) const = 0;

  // On the current stream.
  virtual void launch(const gpu::CastLaunch& cast) const = 0;
  virtual void launch(const gpu::DecodeLaunch& decode) const = 0;
  virtual void launch(const gpu::ProductLaunch& product) const = 0;
  virtual void launch(const gpu::RatioLaunch& ratio) const = 0;

  virtual std::unique_ptr<Transport> connect_nccl(const Rendezvous& rendezvous,
                                                  double delay_ms) const = 0;
};

// Call it first: LibTorch looks for its CUDA half only once, and even at::manual_seed() makes it
// look. Throws if that has happened, if this build has no CUDA support or if there is no GPU.
const Cuda& load_cuda();

}  // namespace reference
