#include "optim/fragment_cast.h"

namespace reference {
namespace {

// The fragment at its place in the local weight, among zeros, which raise no tile's amax.
Tensor among_zeros(const Fragment& fragment, const Tensor& weights) {
  Tensor matrix =
      dense::zeros(fragment.parameter->shape(), weights.scalar_type(), weights.device());
  dense::copy(slice_of(matrix, fragment.elements), fragment.in(weights));
  return matrix;
}

// One packed reduction for all of `amaxes`, which become views of its result.
void reduce_amaxes(Group& group, const std::vector<Tensor*>& amaxes) {
  if (amaxes.empty() || group.size() == 1) return;
  std::vector<Tensor> grids;
  grids.reserve(amaxes.size());
  for (const Tensor* amax : amaxes) grids.push_back(*amax);
  const Tensor packed = dense::join(grids);
  group.max("weight amaxes", packed);
  int64_t offset = 0;
  for (Tensor* amax : amaxes) {
    *amax = dense::view(packed, amax->sizes(), offset);
    offset += amax->numel();
  }
}

}  // namespace

std::vector<FragmentCast> cast_fragments(Rank& rank, const BucketLayout& layout,
                                         const Tensor& weights, const AmaxHistory& history) {
  std::vector<FragmentCast> casts;
  for (const Fragment& fragment : layout.fragments()) {
    const Quantizer* quantizer = fragment.parameter->stored_by;
    if (!quantizer) continue;
    if (fragment.elements.size == 0) rank.features.count("fp8_param_gather.empty_fragment");
    const Tensor matrix = among_zeros(fragment, weights);
    const auto add = [&](const Cast* cast, bool is_columnwise) {
      const Tiling& tiling = cast->tiling(fragment.parameter->placement.rows);
      casts.push_back({&fragment,
                       is_columnwise,
                       {matrix, {}, cast, &tiling, rank.device.amax_of(matrix, tiling)}});
    };
    add(quantizer->rowwise(), false);
    if (quantizer->columnwise() != quantizer->rowwise()) add(quantizer->columnwise(), true);
  }

  for (const ParameterGroups* groups : layout.groups()) {
    std::vector<Tensor*> all;
    std::vector<Tensor*> across_tp;
    for (FragmentCast& cast : casts) {
      if (cast.fragment->parameter->groups != groups) continue;
      all.push_back(&cast.operand.amax);
      if (cast.operand.cast->shares_amax(*cast.operand.tiling))
        across_tp.push_back(&cast.operand.amax);
    }
    reduce_amaxes(groups->replicas, all);
    reduce_amaxes(groups->tp, across_tp);
  }

  for (auto& [fragment, is_columnwise, operand] : casts) {
    operand.scales =
        operand.cast->choose_scales(operand.amax, {history.scales(), /*records_amax=*/true});
    operand.data = slice_of(operand.cast->encode(operand.data, *operand.tiling, operand.scales),
                            fragment->elements);
  }
  return casts;
}

}  // namespace reference
