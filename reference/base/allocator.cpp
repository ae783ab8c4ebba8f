#include "base/allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <c10/util/ScopeExit.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <new>
#include <utility>

namespace reference {
namespace {

// It lies just before a tensor's data, and keeps that aligned.
struct alignas(c10::gAlignment) Header {
  size_t size_class;  // the data has room for 2^size_class bytes, if it is small
  Header* next;
};

// The small blocks that one thread has freed. glibc keeps only a few, and none above 1 KiB.
// It has no destructor, since other thread-local objects may free tensors after it was closed.
class BlockCache {
 public:
  static BlockCache& of_this_thread() {
    thread_local BlockCache cache;
    return cache;
  }

  Header* take(size_t bytes) {
    const size_t size_class = std::bit_width(std::max(bytes, sizeof(Header)) - 1);
    if (size_class < kSmallClasses) {
      Shelf& shelf = shelves_[size_class];
      if (shelf.top) {
        --shelf.count;
        return std::exchange(shelf.top, shelf.top->next);
      }
      bytes = size_t{1} << size_class;
    }
    void* block = nullptr;
    if (posix_memalign(&block, alignof(Header), sizeof(Header) + bytes) != 0)
      throw std::bad_alloc();
    return new (block) Header{size_class, nullptr};
  }

  void put(Header* block) {
    if (block->size_class >= kSmallClasses || shelves_[block->size_class].count == kMostBlocks)
      return std::free(block);
    thread_local const auto at_thread_exit = c10::make_scope_exit([this] { close(); });
    Shelf& shelf = shelves_[block->size_class];
    block->next = std::exchange(shelf.top, block);
    ++shelf.count;
  }

 private:
  static constexpr size_t kSmallClasses = 17;  // up to 64 KiB
  static constexpr int kMostBlocks = 256;

  struct Shelf {
    Header* top = nullptr;
    int count = 0;
  };

  // Leaves each shelf empty but counted as full, so that it takes no more.
  void close() {
    for (Shelf& shelf : shelves_) {
      while (shelf.top) std::free(std::exchange(shelf.top, shelf.top->next));
      shelf.count = kMostBlocks;
    }
  }

  std::array<Shelf, kSmallClasses> shelves_;
};

class CachingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = BlockCache::of_this_thread().take(bytes) + 1;
    return {data, data, &release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* data) {
    if (data) BlockCache::of_this_thread().put(static_cast<Header*>(data) - 1);
  }
};

}  // namespace

void tune_host_allocation() {
  // Handing memory back to the kernel costs page faults.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_TOP_PAD, 16 << 20);
  static CachingAllocator allocator;
  c10::SetCPUAllocator(&allocator);
}

}  // namespace reference
