#include "model/mlp.h"

namespace reference {

Mlp::Mlp(ModelState& state, const std::string& prefix, int64_t layer, int64_t order)
    : numerics_(state.rank.numerics),
      is_gated_(state.rank.config.activation == "swiglu"),
      fc1_(state,
           {prefix + "fc1", layer, order, state.rank.config.hidden,
            state.rank.config.ffn_size() * (is_gated_ ? 2 : 1), Split::kColumn, is_gated_ ? 2 : 1}),
      fc2_(state, {prefix + "fc2", layer, order + 1, state.rank.config.ffn_size(),
                   state.rank.config.hidden, Split::kRow}) {}

Tensor Mlp::forward(const Tensor& x, const Pass& pass) {
  const Tensor inner = fc1_.forward(x, pass);
  pass.save(inner);
  const auto parts = inner.to(numerics_.wide).chunk(is_gated_ ? 2 : 1, 1);
  const Tensor activated = is_gated_ ? at::silu(parts[0]).mul_(parts[1]) : at::gelu(parts[0]);
  return fc2_.forward(activated.to(numerics_.model), pass);
}

Tensor Mlp::backward(const Tensor& dy, const Pass& pass) {
  const Tensor d_activated = fc2_.backward(dy, pass).to(numerics_.wide);
  const auto parts = pass.take().to(numerics_.wide).chunk(is_gated_ ? 2 : 1, 1);
  const Tensor d_inner = is_gated_ ? at::cat({at::silu_backward(d_activated * parts[1], parts[0]),
                                              at::silu(parts[0]).mul_(d_activated)},
                                             1)
                                   : at::gelu_backward(d_activated, parts[0]);
  return fc1_.backward(d_inner.to(numerics_.model), pass);
}

}  // namespace reference
