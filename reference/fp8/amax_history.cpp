#include "fp8/amax_history.h"

#include "fp8/recipes.h"

namespace reference {

int64_t AmaxHistory::add_slot(const std::string& name) {
  names_.push_back(name);
  return std::ssize(names_) - 1;
}

void AmaxHistory::allocate() {
  const int64_t slots = std::ssize(names_);
  const at::TensorOptions fp32 = rank_.numerics.options(at::kFloat);
  amax_ = at::zeros({slots}, fp32);
  past_ = at::zeros({slots, rank_.config.fp8_history - 1}, fp32);
  scales_ = {at::ones({slots}, fp32), at::ones({slots}, fp32)};
}

void AmaxHistory::observe(int64_t slot, const Tensor& amax) {
  dense::raise_to(dense::view(amax_, amax.sizes(), slot), amax);
}

Tensor AmaxHistory::update() {
  if (names_.empty()) return amax_;
  rank_.stage.max(label_ + " amax", amax_);
  const Tensor active = amax_ > 0;
  const Tensor window = at::cat({past_, amax_.unsqueeze(1)}, 1);
  const Tensor chosen = rank_.config.fp8_algorithm == AmaxAlgorithm::kMax ? window.amax(1) : amax_;
  past_ = at::where(active.unsqueeze(1), window.slice(1, 1), past_);

  const Tensor proposed =
      find_recipe(RecipeKind::kDelayed).scale(rank_.device, chosen, format_, rank_.config);
  const Tensor scale = at::where(active.logical_and(chosen.isfinite()), proposed, scales_.scale);
  scales_ = {scale, rank_.device.inverse_scale(scale)};
  rank_.features.count("fp8.scale_update");
  return std::exchange(amax_, at::zeros_like(amax_));
}

void AmaxHistory::restore(Scales scales, Tensor past) {
  scales_ = std::move(scales);
  past_ = std::move(past);
  amax_.zero_();
}

}  // namespace reference
