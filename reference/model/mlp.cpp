#include "model/mlp.h"

namespace reference {
namespace {

Tensor swiglu(const Tensor& inner) {
  const auto parts = inner.chunk(2, 1);
  return at::silu(parts[0]).mul_(parts[1]);
}

Tensor swiglu_backward(const Tensor& dy, const Tensor& inner) {
  const auto parts = inner.chunk(2, 1);
  return at::cat({at::silu_backward(dy * parts[1], parts[0]), at::silu(parts[0]).mul_(dy)}, 1);
}

}  // namespace

Mlp::Mlp(ModelState& state, Section& section, const ParameterGroups& groups)
    : numerics_(state.rank.numerics),
      is_gated_(state.rank.config.activation == Activation::kSwiglu),
      fc1_(state,
           {section.next("fc1"), groups, state.rank.config.hidden,
            state.rank.config.ffn_size() * (is_gated_ ? 2 : 1), Split::kColumn, is_gated_ ? 2 : 1}),
      fc2_(state, {section.next("fc2"), groups, state.rank.config.ffn_size(),
                   state.rank.config.hidden, Split::kRow}) {}

Tensor Mlp::forward(const Tensor& x, const Pass& pass) {
  const Tensor inner = fc1_.forward(x, pass);
  pass.save(inner);
  const Tensor wide = dense::as(inner, numerics_.wide);
  const Tensor activated = is_gated_ ? swiglu(wide) : at::gelu(wide);
  return fc2_.forward(dense::as(activated, numerics_.model), pass);
}

Tensor Mlp::backward(const Tensor& dy, const Pass& pass) {
  const Tensor d_activated = dense::as(fc2_.backward(dy, pass), numerics_.wide);
  const Tensor wide = dense::as(pass.take(), numerics_.wide);
  const Tensor d_inner =
      is_gated_ ? swiglu_backward(d_activated, wide) : at::gelu_backward(d_activated, wide);
  return fc1_.backward(dense::as(d_inner, numerics_.model), pass);
}

}  // namespace reference
