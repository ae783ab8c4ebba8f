#include "fp8/gpu.h"

#include "base/error.h"
#include "device/cuda.h"

namespace reference::gpu {
namespace {

constexpr int kLeastCapability = 80;  // see CUDA_ARCHITECTURES in CMakeLists.txt

const Cuda& cuda_module() {
  static const Cuda& cuda = load_cuda();
  return cuda;
}

Element element_of(at::ScalarType type) {
  if (type == at::kBFloat16) return Element::kBFloat16;
  if (type == at::kFloat) return Element::kFloat;
  if (type == at::kDouble) return Element::kDouble;
  fail("the GPU's FP8 casts take bf16, fp32 or float64, not ", type);
}

template <typename Value>
Value* data_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<Value>() : nullptr;
}

Matrix matrix_of(const Tiling& tiling) {
  const TileMap& map = tiling.map();
  return {.rows = std::ssize(map.row_tiles),
          .cols = std::ssize(map.col_tiles),
          .row_tiles = data_or_null<int64_t>(tiling.row_tiles()),
          .col_tiles = data_or_null<int64_t>(tiling.col_tiles()),
          .grid_rows = map.grid_rows,
          .grid_cols = map.grid_cols};
}

Codes codes_of(const Tensor& codes, const Tiling& tiling, const Tensor& scale_inv,
               const Format& format) {
  return {matrix_of(tiling), codes.const_data_ptr<uint8_t>(),
          scale_inv.defined() ? checked_grid(scale_inv, tiling.map()) : nullptr, &format == &kE5M2};
}

ProductLaunch::Factor factor_of(const Factor& factor, const Tensor& codes) {
  const Operand& operand = factor.operand;
  ProductLaunch::Factor result{
      codes_of(codes, *operand.tiling, operand.scales.scale_inv, *operand.cast->rule().format),
      factor.is_transposed};
  if (operand.tiling->is_per_tensor()) std::swap(result.postponed, result.codes.scale_inv);
  return result;
}

}  // namespace

bool has_kernels(const Tensor& tensor) {
  return tensor.is_cuda() && cuda_module().compute_capability() >= kLeastCapability;
}

Encoded cast(const Tensor& values, const Tiling& tiling, const Tensor& scale, const Format& format,
             CastExtras extras) {
  const Matrix matrix = matrix_of(tiling);
  const auto make = [&](bool wanted, at::IntArrayRef shape, at::ScalarType type) {
    return wanted ? at::empty(shape, values.options().dtype(type)) : Tensor();
  };
  Encoded result{.codes = make(scale.defined(), {matrix.rows, matrix.cols}, at::kByte),
                 .amax = make(extras.amax, {matrix.grid_rows, matrix.grid_cols}, at::kFloat),
                 .transposed = make(extras.transposed, {matrix.cols, matrix.rows}, at::kByte)};
  cuda_module().launch(CastLaunch{.matrix = matrix,
                                  .element = element_of(values.scalar_type()),
                                  .values = values.const_data_ptr(),
                                  .scale = data_or_null<float>(scale),
                                  .is_e5m2 = &format == &kE5M2,
                                  .amax = data_or_null<float>(result.amax),
                                  .codes = data_or_null<uint8_t>(result.codes),
                                  .transposed = data_or_null<uint8_t>(result.transposed)});
  return result;
}

Tensor decode(const Tensor& codes, const Tiling& tiling, const Tensor& scale_inv,
              const Format& format, at::ScalarType type) {
  if (type == at::kBFloat16) fail("FP8 codes are decoded to fp32 or float64, not ", type);
  Tensor values = at::empty(codes.sizes(), codes.options().dtype(type));
  cuda_module().launch(DecodeLaunch{codes_of(codes, tiling, scale_inv, format), element_of(type),
                                    values.data_ptr()});
  return values;
}

Tensor multiply(const Factor& a, const Factor& b) {
  if (a.contraction() != b.contraction()) {
    fail("FP8 operands of ", a.contraction(), " and ", b.contraction(), " columns have no product");
  }
  const Tensor left = checked_matrix(a.operand.data, a.operand.tiling->map());
  const Tensor right = checked_matrix(b.operand.data, b.operand.tiling->map());
  Tensor product = at::empty({a.outer(), b.outer()}, left.options().dtype(at::kDouble));
  cuda_module().launch(ProductLaunch{factor_of(a, left), factor_of(b, right), a.outer(), b.outer(),
                                     a.contraction(), product.data_ptr<double>()});
  return product;
}

Tensor ratio_scale(float limit, const Tensor& amax) {
  const Tensor dense = amax.contiguous();
  Tensor scale = at::empty(dense.sizes(), dense.options());
  cuda_module().launch(
      RatioLaunch{limit, dense.numel(), dense.const_data_ptr<float>(), scale.data_ptr<float>()});
  return scale;
}

}  // namespace reference::gpu
