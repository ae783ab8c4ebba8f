#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/Sleep.h>

#include <torch/csrc/distributed/c10d/NCCLUtils.hpp>

#include "base/error.h"
#include "cuda_module/nccl.h"
#include "device/cuda.h"

namespace reference {
namespace {

int cuda_runtime_version() {
  int version = 0;
  C10_CUDA_CHECK(cudaRuntimeGetVersion(&version));
  return version;
}

template <typename Launch>
void launch_on_current_stream(const Launch& launch) {
  gpu::launch(launch, c10::cuda::getCurrentCUDAStream());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

class CudaModule : public Cuda {
 public:
  int device_count() const override { return c10::cuda::device_count(); }

  int compute_capability() const override {
    const cudaDeviceProp* properties = at::cuda::getCurrentDeviceProperties();
    return 10 * properties->major + properties->minor;
  }

  // cuBLAS has 128-element blocks on Hopper alone, from CUDA 12.9.
  bool has_block_scaled_gemm() const override {
    return compute_capability() == 90 && cuda_runtime_version() >= 12090;
  }

  std::map<std::string, std::string> environment() const override {
    const int version = cuda_runtime_version();
    return {{"gpu", at::cuda::getCurrentDeviceProperties()->name},
            {"cuda", concat(version / 1000, ".", version % 1000 / 10)},
            {"nccl", c10d::getNcclVersion()}};
  }

  void delay_current_stream(double milliseconds) const override {
    constexpr double kCyclesPerMillisecond = 2e6;  // no GPU's clock is much faster
    at::cuda::sleep(static_cast<int64_t>(milliseconds * kCyclesPerMillisecond));
  }

  void launch(const gpu::CastLaunch& cast) const override { launch_on_current_stream(cast); }
  void launch(const gpu::DecodeLaunch& decode) const override { launch_on_current_stream(decode); }
  void launch(const gpu::ProductLaunch& product) const override {
    launch_on_current_stream(product);
  }
  void launch(const gpu::RatioLaunch& ratio) const override { launch_on_current_stream(ratio); }

  std::unique_ptr<Transport> connect_nccl(const Rendezvous& rendezvous,
                                          double delay_ms) const override {
    return make_nccl_transport(rendezvous, *this, delay_ms);
  }
};

}  // namespace
}  // namespace reference

extern "C" const reference::Cuda* fp8check_cuda() {
  static const reference::CudaModule cuda;
  return &cuda;
}
