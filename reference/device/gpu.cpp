#include <c10/core/DeviceGuard.h>

#include "base/error.h"
#include "device/device.h"
#include "device/tensor_cores.h"

namespace reference {
namespace {

constexpr int kLeastFusedCapability = 80;  // see CUDA_ARCHITECTURES in CMakeLists.txt
constexpr int kLeastFp8Capability = 89;

// Up to here a GPU spends more on launching cuBLAS and two decodes than on a plain kernel's work.
constexpr int64_t kMostProductsInOneLaunch = 1 << 24;

gpu::Element element_of(at::ScalarType type) {
  if (type == at::kBFloat16) return gpu::Element::kBFloat16;
  if (type == at::kFloat) return gpu::Element::kFloat;
  if (type == at::kDouble) return gpu::Element::kDouble;
  fail("the GPU's FP8 casts take bf16, fp32 or float64, not ", type);
}

template <typename Value>
Value* data_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<Value>() : nullptr;
}

gpu::Matrix matrix_of(const Tiling& tiling) {
  const TileMap& map = tiling.map();
  return {.rows = std::ssize(map.row_tiles),
          .cols = std::ssize(map.col_tiles),
          .row_tiles = data_or_null<int64_t>(tiling.row_tiles()),
          .col_tiles = data_or_null<int64_t>(tiling.col_tiles()),
          .grid_rows = map.grid_rows,
          .grid_cols = map.grid_cols};
}

// `codes` are the matrix's, made contiguous.
gpu::Codes codes_of(const Quantized& matrix, const Tensor& codes) {
  const Tensor& grid = matrix.scale_inv;
  return {matrix_of(matrix.tiling), codes.const_data_ptr<uint8_t>(),
          grid.defined() ? checked_grid(grid, matrix.tiling.map()) : nullptr,
          fp8_type_of(matrix.format)};
}

gpu::ProductLaunch::Factor factor_of(const Factor& factor, const Tensor& codes) {
  gpu::ProductLaunch::Factor result{codes_of(factor, codes), factor.is_transposed};
  if (factor.tiling.is_per_tensor()) std::swap(result.postponed, result.codes.scale_inv);
  return result;
}

// Any GPU: side streams, and tensor cores where it has them.
class Gpu : public Device {
 public:
  Gpu(const Cuda& cuda, at::Device place) : Device(place), cuda_(cuda) {}

  std::map<std::string, std::string> environment() const override { return cuda_.environment(); }

  CopyStream copy_stream(double delay_ms) const override { return {where(), &cuda_, delay_ms}; }

  bool has_tensor_cores() const override {
    return cuda_.compute_capability() >= kLeastFp8Capability;
  }

  std::optional<Tensor> multiply_on_tensor_cores(const Factor& a, const Factor& b,
                                                 at::ScalarType result,
                                                 bool fast_accumulation) const override {
    if (!has_tensor_cores() || !fits_tensor_cores(a, b, cuda_)) return std::nullopt;
    return scaled_product(a, b, result, fast_accumulation);
  }

 protected:
  const Cuda& cuda() const { return cuda_; }

 private:
  const Cuda& cuda_;
};

// A GPU for which cuda_module/'s kernels are built. Each of these is one launch, for the
// formats that the kernels know.
class FusedGpu final : public Gpu {
 public:
  using Gpu::Gpu;

  Tensor amax_of(const Tensor& values, const Tiling& tiling) const override {
    return cast(values, tiling, {}, {}, {.amax = true}).amax;
  }

  Encoded encode(const Tensor& values, const Tiling& tiling, const Tensor& scale,
                 const Format& format, CastExtras extras) const override {
    checked_grid(scale, tiling.map());
    if (!format.fp8_type) return Gpu::encode(values, tiling, scale, format, extras);
    return cast(values, tiling, scale, fp8_type_of(format), extras);
  }

  Tensor decode(const Quantized& matrix, at::ScalarType type) const override {
    if (type == at::kBFloat16) fail("FP8 codes are decoded to fp32 or float64, not ", type);
    if (!matrix.format.fp8_type) return Gpu::decode(matrix, type);
    const Tensor codes = checked_matrix(matrix.codes, matrix.tiling.map());
    Tensor values = dense::empty(codes.sizes(), type, where());
    cuda().launch(gpu::DecodeLaunch{codes_of(matrix, codes), element_of(type), values.data_ptr()});
    return values;
  }

  Tensor ratio_scale(float limit, const Tensor& amax) const override {
    const Tensor source = dense::contiguous(amax);
    Tensor scale = dense::empty_like(source);
    cuda().launch(gpu::RatioLaunch{limit, source.numel(), source.const_data_ptr<float>(),
                                   scale.data_ptr<float>()});
    return scale;
  }

  Tensor multiply(const Factor& a, const Factor& b, at::ScalarType type) const override {
    if (type != at::kDouble || !a.format.fp8_type || !b.format.fp8_type ||
        a.contraction() != b.contraction() ||
        a.outer() * b.outer() * a.contraction() > kMostProductsInOneLaunch) {
      return Gpu::multiply(a, b, type);
    }
    const Tensor left = checked_matrix(a.codes, a.tiling.map());
    const Tensor right = checked_matrix(b.codes, b.tiling.map());
    Tensor product = dense::empty({a.outer(), b.outer()}, type, where());
    cuda().launch(gpu::ProductLaunch{factor_of(a, left), factor_of(b, right), a.outer(), b.outer(),
                                     a.contraction(), product.data_ptr<double>()});
    return product;
  }

 private:
  // An undefined `scale` gives no codes.
  Encoded cast(const Tensor& values, const Tiling& tiling, const Tensor& scale, Fp8Type type,
               CastExtras extras) const {
    const Tensor source = checked_matrix(values, tiling.map());
    const gpu::Matrix matrix = matrix_of(tiling);
    const auto make = [&](bool wanted, at::IntArrayRef shape, at::ScalarType element) {
      return wanted ? dense::empty(shape, element, where()) : Tensor();
    };
    Encoded result{.codes = make(scale.defined(), {matrix.rows, matrix.cols}, at::kByte),
                   .amax = make(extras.amax, {matrix.grid_rows, matrix.grid_cols}, at::kFloat),
                   .transposed = make(extras.transposed, {matrix.cols, matrix.rows}, at::kByte)};
    cuda().launch(gpu::CastLaunch{.matrix = matrix,
                                  .element = element_of(source.scalar_type()),
                                  .values = source.const_data_ptr(),
                                  .scale = data_or_null<float>(scale),
                                  .type = type,
                                  .amax = data_or_null<float>(result.amax),
                                  .codes = data_or_null<uint8_t>(result.codes),
                                  .transposed = data_or_null<uint8_t>(result.transposed)});
    return result;
  }
};

}  // namespace

std::unique_ptr<Device> make_gpu(const Cuda& cuda, int index) {
  const at::Device place(at::kCUDA, static_cast<at::DeviceIndex>(index));
  const c10::DeviceGuard on_device(place);
  if (cuda.compute_capability() < kLeastFusedCapability) return std::make_unique<Gpu>(cuda, place);
  return std::make_unique<FusedGpu>(cuda, place);
}

}  // namespace reference
