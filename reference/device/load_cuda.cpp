#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>

#include "base/error.h"
#include "device/cuda.h"

namespace reference {

const Cuda& load_cuda() {
  // Found through the executable's RUNPATH. It stays loaded: it has registered kernels with ATen.
  void* module = dlopen("libfp8check-cuda.so", RTLD_LAZY | RTLD_GLOBAL);
  void* entry = module ? dlsym(module, "fp8check_cuda") : nullptr;
  if (!entry) fail("cannot load the CUDA module: ", dlerror(), "; rebuild, or use --device cpu");
  if (!at::detail::getCUDAHooks().hasCUDART()) {
    fail(
        "LibTorch was used before the CUDA module was loaded, and stays without CUDA in this "
        "process; start a new one");
  }
  const Cuda& cuda = *reinterpret_cast<const Cuda* (*)()>(entry)();
  if (cuda.device_count() == 0) fail("no GPU is visible; use --device cpu");
  return cuda;
}

}  // namespace reference
