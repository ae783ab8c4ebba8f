#include "base/allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <malloc.h>

#include <cstdlib>
#include <new>

namespace reference {
namespace {

// Aligns as LibTorch's own does, but from malloc: posix_memalign misses glibc's per-thread cache.
// The address to free is kept just before the data.
class AlignedMalloc final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    auto* block = static_cast<char*>(std::malloc(bytes + c10::gAlignment));
    if (!block) throw std::bad_alloc();
    void* data = block + c10::gAlignment - reinterpret_cast<uintptr_t>(block) % c10::gAlignment;
    static_cast<void**>(data)[-1] = block;
    return {data, data, &release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* data) {
    if (data) std::free(static_cast<void**>(data)[-1]);
  }
};

}  // namespace

void tune_host_allocation() {
  // Handing memory back to the kernel costs page faults.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_TOP_PAD, 16 << 20);
  static AlignedMalloc allocator;
  c10::SetCPUAllocator(&allocator);
}

}  // namespace reference
