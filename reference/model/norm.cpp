#include "model/norm.h"

namespace reference {
namespace {

Tensor as_rows(const Tensor& x, at::ScalarType type) {
  return dense::view(dense::contiguous(dense::as(x, type)), {x.numel() / x.size(-1), x.size(-1)});
}

Tensor shaped_like(const Tensor& rows, const Tensor& x) {
  return dense::view(dense::as(rows, x.scalar_type()), x.sizes());
}

}  // namespace

Norm::Norm(ModelState& state, const Module& module, int64_t size, bool sums_over_tp)
    : state_(state),
      centers_(state.rank.config.norm == NormKind::kLayernorm),
      weight_(
          state.add({module, "weight", Placement::vector(Extent::whole(size)), state.rank.dense})) {
  weight_.initial_mean = 1;
  weight_.sums_over_tp = sums_over_tp;
  if (centers_ && state.rank.config.bias) {
    bias_ = &state.add({module, "bias", weight_.placement, state.rank.dense});
    bias_->sums_over_tp = sums_over_tp;
  }
}

Tensor Norm::forward(const Tensor& x, const Pass& pass) {
  state_.show(weight_.module.name, Flow::kInput, x, pass);
  const Tensor rows = as_rows(x, state_.rank.numerics.wide);
  const double epsilon = state_.rank.config.norm_eps;
  Tensor normed;
  Tensor inverse_deviation;
  if (centers_) {
    std::tie(normed, std::ignore, inverse_deviation) =
        at::native_layer_norm(rows, {x.size(-1)}, {}, {}, epsilon);
  } else {
    inverse_deviation = dense::row_means(dense::multiply(rows, rows)).add_(epsilon).rsqrt_();
    normed = dense::multiply(rows, inverse_deviation);
  }
  pass.save(normed);
  pass.save(inverse_deviation);
  const Tensor y = dense::multiply(normed, state_.use(weight_, pass));
  if (bias_) dense::add_to(y, state_.use(*bias_, pass));
  return state_.show(weight_.module.name, Flow::kOutput, shaped_like(y, x), pass);
}

// With n the normed input and g = dy w:  dx = (g - n mean(g n) - [mean(g)]) / deviation.
Tensor Norm::backward(const Tensor& dy, const Pass& pass) {
  state_.show(weight_.module.name, Flow::kGradOutput, dy, pass);
  const Tensor inverse_deviation = pass.take();
  const Tensor normed = pass.take();
  const Tensor rows = as_rows(dy, normed.scalar_type());
  const Tensor scaled = dense::multiply(rows, weight_.value);
  const Tensor dx =
      at::addcmul(scaled, normed, dense::row_means(dense::multiply(scaled, normed)), -1);
  if (centers_) dense::subtract_from(dx, dense::row_means(scaled));
  if (bias_) state_.accumulate(*bias_, dense::column_sums(rows, rows.scalar_type()), pass);
  state_.accumulate(weight_, dense::column_sums(dense::multiply(rows, normed), rows.scalar_type()),
                    pass);
  dense::multiply_by(dx, inverse_deviation);
  return state_.show(weight_.module.name, Flow::kGradInput, shaped_like(dx, dy), pass);
}

}  // namespace reference
