#include "model/norm.h"

namespace reference {
namespace {

constexpr double kNormEpsilon = 1e-5;

Tensor row_mean(const Tensor& rows) {
  return rows.mean(-1, /*keepdim=*/true);
}

}  // namespace

Norm::Norm(ModelState& state, const std::string& name, int64_t order, int64_t size,
           bool sums_over_tp)
    : state_(state),
      centers_(state.rank.config.norm == "layernorm"),
      weight_(state.add(
          {name + ".weight", Placement::vector(Extent::whole(size)), order, 1, sums_over_tp})) {
  if (centers_ && state.rank.config.bias) {
    bias_ = &state.add({name + ".bias", weight_.placement, order, 0, sums_over_tp});
  }
}

Tensor Norm::forward(const Tensor& x, const Pass& pass) {
  const int64_t size = x.size(-1);
  const Tensor rows = x.to(state_.rank.numerics.wide).reshape({-1, size});
  Tensor normed;
  Tensor inverse_deviation;
  if (centers_) {
    std::tie(normed, std::ignore, inverse_deviation) =
        at::native_layer_norm(rows, {size}, {}, {}, kNormEpsilon);
  } else {
    inverse_deviation = row_mean(rows * rows).add_(kNormEpsilon).rsqrt_();
    normed = rows * inverse_deviation;
  }
  pass.save(normed);
  pass.save(inverse_deviation);
  const Tensor y = normed * state_.use(weight_, pass);
  if (bias_) y.add_(state_.use(*bias_, pass));
  return y.to(x.scalar_type()).view(x.sizes());
}

// With n the normed input and g = dy w:  dx = (g - n mean(g n) - [mean(g)]) / deviation.
Tensor Norm::backward(const Tensor& dy, const Pass& pass) {
  const Tensor inverse_deviation = pass.take();
  const Tensor normed = pass.take();
  const Tensor rows = dy.to(state_.rank.numerics.wide).reshape(normed.sizes());
  const Tensor scaled = rows * weight_.value;
  const Tensor dx = at::addcmul(scaled, normed, row_mean(scaled * normed), -1);
  if (centers_) dx.sub_(row_mean(scaled));
  if (bias_) state_.accumulate(*bias_, rows.sum(0), pass);
  state_.accumulate(weight_, (rows * normed).sum(0), pass);
  return dx.mul_(inverse_deviation).to(dy.scalar_type()).view(dy.sizes());
}

}  // namespace reference
