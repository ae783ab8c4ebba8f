#include "fp8/gemm.h"

#include "fp8/cast.h"
#include "fp8/tensor_cores.h"

namespace reference {
namespace {

// Products of FP8 codes add up exactly in float64, in any order, so a tensor's one scale is
// applied afterwards. Tiles' scales differ along the sum and are applied first, which is just as
// exact for the powers of two that they are by default.
Tensor emulate(const Factor& a, const Factor& b, at::ScalarType type) {
  Tensor postponed;
  const auto values = [&](const Factor& factor) {
    const Operand& operand = factor.operand;
    if (!operand.tiling->is_per_tensor()) return factor.oriented(operand.dequantized(type));
    const Tensor scale_inv = operand.scales.scale_inv.to(type);
    postponed = postponed.defined() ? postponed * scale_inv : scale_inv;
    return factor.oriented(
        decode(operand.data, *operand.tiling, {}, *operand.cast->rule().format, type));
  };
  const Tensor product = at::mm(values(a), values(b).t());
  return postponed.defined() ? product.mul_(postponed) : product;
}

Tensor multiply_in_high_precision(const Factor& a, const Factor& b, const Numerics& numerics) {
  // Few CPUs have bf16 instructions; an fp32 product of bf16 values is what those would give.
  const at::ScalarType type = numerics.device.is_cpu() ? numerics.wide : numerics.model;
  const auto values = [&](const Factor& factor) {
    const Operand& operand = factor.operand;
    const Tensor data =
        operand.cast ? operand.dequantized(numerics.wide).to(numerics.model) : operand.data;
    return factor.oriented(data.to(type));
  };
  return at::mm(values(a), values(b).t());
}

}  // namespace

Tensor gemm(Rank& rank, GemmKind kind, const Operand& a, const Operand& b) {
  const Numerics& numerics = rank.numerics;
  const at::ScalarType result = kind == GemmKind::kWgrad ? numerics.wide : numerics.model;
  const Factor left{a, kind == GemmKind::kWgrad};
  const Factor right{b, kind != GemmKind::kFprop};
  if (!a.cast || a.cast->rule().is_fake)
    return multiply_in_high_precision(left, right, numerics).to(result);

  rank.features.count("fp8");
  rank.features.count(std::string("fp8.") + name_of(kind));
  if (!numerics.exact && rank.cuda && fits_tensor_cores(left, right, *rank.cuda)) {
    rank.features.count("fp8.tensor_cores");
    const bool fast = kind == GemmKind::kFprop && a.cast->rule().recipe->fast_accumulation;
    return multiply_on_tensor_cores(left, right, result, fast);
  }
  rank.features.count("fp8.emulated");
  return emulate(left, right, numerics.wide).to(result);
}

}  // namespace reference
