// Prints the bytes a second, read and written, of the GPU's fused cast and of a device copy.
#include <chrono>
#include <functional>
#include <iostream>

#include "base/error.h"
#include "device/device.h"

namespace reference {
namespace {

constexpr int64_t kRows = 8192;  // 256 MiB of bf16
constexpr int64_t kCols = 16384;
constexpr int kLaunches = 200;

// `work` returns its result, of which reading an element waits for the device.
double seconds_each(const std::function<Tensor()>& work) {
  const auto wait_for = [](const Tensor& result) { result[0][0].item(); };
  wait_for(work());
  const auto start = std::chrono::steady_clock::now();
  for (int launch = 1; launch < kLaunches; ++launch) work();
  wait_for(work());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
         kLaunches;
}

void compare_with_copy() {
  const std::unique_ptr<Device> gpu = make_gpu(load_cuda(), 0);
  const Device plain(gpu->where());
  const Numerics numerics(at::kCUDA, /*is_exact=*/false);
  const Tensor values = at::randn({kRows, kCols}, numerics.options(at::kBFloat16));
  const Tensor scale = at::full({1, 1}, 64, numerics.options(at::kFloat));
  const Tiling tiling({}, Placement::whole(kRows, kCols), numerics);
  const auto cast = [&] {
    return gpu->encode(values, tiling, scale, kE4M3, {.amax = true, .transposed = true});
  };
  const auto [codes, amax, transposed] = cast();
  if (!codes.equal(plain.encode(values, tiling, scale, kE4M3, {}).codes) ||
      !transposed.equal(codes.t()) || !amax.equal(plain.amax_of(values, tiling))) {
    fail("the fused cast differs from the plain one");
  }
  const Tensor copy = at::empty_like(values);
  const auto cast_bytes =
      static_cast<double>(values.nbytes() + codes.nbytes() + transposed.nbytes());
  const auto copy_bytes = static_cast<double>(values.nbytes() + copy.nbytes());
  std::cout << cast_bytes / seconds_each([&] { return cast().codes; }) << ' '
            << copy_bytes / seconds_each([&] { return copy.copy_(values); }) << '\n';
}

}  // namespace
}  // namespace reference

int main() {
  try {
    reference::compare_with_copy();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
