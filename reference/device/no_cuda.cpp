// Takes the place of load_cuda.cpp in a build without CUDA.
#include "base/error.h"
#include "device/cuda.h"

namespace reference {

const Cuda& load_cuda() {
  fail("this build has no CUDA support; use --device cpu, or configure with -DFP8CHECK_CUDA=ON, ",
       "which needs a CUDA toolkit and a CUDA build of torch");
}

}  // namespace reference
