#include "fp8/gemm.h"

#include "fp8/cast.h"
#include "fp8/gpu.h"
#include "fp8/tensor_cores.h"

namespace reference {
namespace {

// Up to here a GPU spends more on launching cuBLAS and two decodes than on a plain kernel's work.
constexpr int64_t kMostProductsInOneLaunch = 1 << 24;

// Multiplies by the product of the operands' per-tensor scales, rounded to `product`'s type.
void apply_postponed(const Tensor& product, const Operand& a, const Operand& b) {
  double on_host = 1;  // exact, for two floats
  Tensor on_device;
  for (const Operand* operand : {&a, &b}) {
    if (!operand->tiling->is_per_tensor()) continue;
    const Tensor& scale_inv = operand->scales.scale_inv;
    if (scale_inv.is_cpu()) {
      on_host *= *scale_inv.const_data_ptr<float>();
    } else {
      on_device = on_device.defined() ? on_device * scale_inv : scale_inv.to(product.scalar_type());
    }
  }
  if (on_device.defined()) product.mul_(on_device);
  if (on_host != 1) dense::scale(product, on_host);
}

// Products of FP8 codes add up exactly in float64, in any order, so a tensor's one scale is
// applied afterwards. Tiles' scales differ along the sum and are applied first, which is just as
// exact for the powers of two that they are by default.
Tensor emulate(const Factor& a, const Factor& b, at::ScalarType type) {
  if (type == at::kDouble && gpu::has_kernels(a.operand.data) &&
      a.outer() * b.outer() * a.contraction() <= kMostProductsInOneLaunch) {
    return gpu::multiply(a, b);
  }
  const auto values = [&](const Operand& operand) {
    if (!operand.tiling->is_per_tensor()) return operand.dequantized(type);
    return decode(operand.data, *operand.tiling, {}, *operand.cast->rule().format, type);
  };
  Tensor product =
      dense::product({values(a.operand), a.is_transposed}, {values(b.operand), !b.is_transposed});
  apply_postponed(product, a.operand, b.operand);
  return product;
}

Tensor multiply_in_high_precision(const Factor& a, const Factor& b, const Numerics& numerics) {
  // Few CPUs have bf16 instructions; an fp32 product of bf16 values is what those would give.
  const at::ScalarType type = numerics.device.is_cpu() ? numerics.wide : numerics.model;
  const auto values = [&](const Factor& factor) {
    const Operand& operand = factor.operand;
    const Tensor data =
        operand.cast ? dense::as(operand.dequantized(numerics.wide), numerics.model) : operand.data;
    return dense::as(data, type);
  };
  return dense::product({values(a), a.is_transposed}, {values(b), !b.is_transposed});
}

}  // namespace

Tensor gemm(Rank& rank, GemmKind kind, const Operand& a, const Operand& b) {
  const Numerics& numerics = rank.numerics;
  const at::ScalarType result = kind == GemmKind::kWgrad ? numerics.wide : numerics.model;
  const Factor left{a, kind == GemmKind::kWgrad};
  const Factor right{b, kind != GemmKind::kFprop};
  if (!a.cast || a.cast->rule().is_fake)
    return dense::as(multiply_in_high_precision(left, right, numerics), result);

  rank.features.count("fp8");
  rank.features.count(std::string("fp8.") + name_of(kind));
  if (!numerics.exact && rank.cuda && fits_tensor_cores(left, right, *rank.cuda)) {
    rank.features.count("fp8.tensor_cores");
    const bool fast = kind == GemmKind::kFprop && a.cast->rule().recipe->fast_accumulation;
    return multiply_on_tensor_cores(left, right, result, fast);
  }
  rank.features.count("fp8.emulated");
  return dense::as(emulate(left, right, numerics.wide), result);
}

}  // namespace reference
