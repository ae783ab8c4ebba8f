#include "fp8/amax_history.h"

#include "fp8/recipes.h"

namespace reference {

int64_t AmaxHistory::add_slot(const std::string& name, const ParameterGroups& groups) {
  groups_.push_back(&groups);
  names_.push_back(name);
  return std::ssize(names_) - 1;
}

void AmaxHistory::allocate() {
  const int64_t slots = std::ssize(names_);
  const at::TensorOptions fp32 = rank_.numerics.options(at::kFloat);
  amax_ = at::zeros({slots}, fp32);
  past_ = at::zeros({slots, rank_.config.fp8_history - 1}, fp32);
  scales_ = {at::ones({slots}, fp32), at::ones({slots}, fp32)};
  // TransformerEngine reduces by place in its buffer, so that the ranks' first experts share a
  // scale.
  if (rank_.config.ep == 1 || rank_.config.te_scaling) return;
  std::vector<int64_t> is_expert;
  is_expert.reserve(slots);
  for (const ParameterGroups* groups : groups_) is_expert.push_back(groups == &rank_.experts);
  is_apart_ = rank_.numerics.upload(is_expert).to(at::kBool);
}

void AmaxHistory::observe(int64_t slot, const Tensor& amax) {
  dense::raise_to(dense::view(amax_, amax.sizes(), slot), amax);
}

void AmaxHistory::reduce() {
  const Tensor of_experts = is_apart_.defined() ? dense::clone(amax_) : Tensor();
  rank_.stage.max(label_ + " amax", amax_);
  if (!is_apart_.defined()) return;
  rank_.experts.all.max(label_ + " amax of experts", of_experts);
  amax_ = at::where(is_apart_, of_experts, amax_);
}

Tensor AmaxHistory::update() {
  if (names_.empty()) return amax_;
  reduce();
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
