#include "fp8/recipe.h"

#include <bit>
#include <limits>
#include <vector>

#include "base/error.h"
#include "fp8/gpu.h"

namespace reference {

const Recipe& delayed_recipe();
const Recipe& current_recipe();
const Recipe& rowwise_recipe();
const Recipe& block_recipe();
const Recipe& mxfp8_recipe();

const Recipe& find_recipe(std::string_view name) {
  std::vector<std::string_view> names{"off"};
  for (const auto recipe :
       {delayed_recipe, current_recipe, rowwise_recipe, block_recipe, mxfp8_recipe}) {
    if (recipe().name == name) return recipe();
    names.push_back(recipe().name);
  }
  fail("fp8 is '", name, "'; use one of:", listed(names));
}

Tile whole_tensor(TensorKind /*kind*/, const Config& /*config*/) {
  return {};
}

Tensor ratio_scale(float limit, const Tensor& amax) {
  if (gpu::has_kernels(amax)) return gpu::ratio_scale(limit, amax);
  if (!amax.is_cpu() || !amax.is_contiguous()) return plain::ratio_scale(limit, amax);
  Tensor scale = dense::empty_like(amax);
  ratio_kernel(limit, amax.const_data_ptr<float>(), amax.numel(), scale.data_ptr<float>());
  return scale;
}

Tensor plain::ratio_scale(float limit, const Tensor& amax) {
  // A scalar over a tensor would be computed as a product with the reciprocal.
  const Tensor scale = at::full_like(amax, limit).div_(amax);
  const Tensor unusable = at::eq(amax + amax, amax);  // zero or infinite
  return scale.clamp_max_(std::numeric_limits<float>::max()).masked_fill_(unusable, 1);
}

Tensor inverse_scale(const Tensor& scale) {
  if (!scale.is_cpu()) return scale.reciprocal();
  return dense::map<float>(scale, [](float value) { return 1 / value; });
}

Tensor apply_scale_rounding(const Tensor& scale, const Config& config, bool by_default) {
  constexpr int32_t kExponent = 0x7F800000;
  const bool round = config.fp8_scales == "auto" ? by_default : config.fp8_scales == "pow2";
  if (!round) return scale;
  if (!scale.is_cpu()) return scale.view(at::kInt).bitwise_and(kExponent).view(at::kFloat);
  return dense::map<float>(scale, [](float value) {
    return std::bit_cast<float>(std::bit_cast<int32_t>(value) & kExponent);
  });
}

}  // namespace reference
