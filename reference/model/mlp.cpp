#include "model/mlp.h"

namespace reference {

Tensor activate(const Config& config, const Tensor& x) {
  if (config.activation == Activation::kGelu) return at::gelu(x);
  const auto parts = x.chunk(2, 1);
  return at::silu(parts[0]).mul_(parts[1]);
}

Tensor activate_backward(const Config& config, const Tensor& dy, const Tensor& x) {
  if (config.activation == Activation::kGelu) return at::gelu_backward(dy, x);
  const auto parts = x.chunk(2, 1);
  return at::cat({at::silu_backward(dy * parts[1], parts[0]), at::silu(parts[0]).mul_(dy)}, 1);
}

LinearSpec fc1_spec(const Config& config, Module module, const ParameterGroups& groups,
                    int64_t width) {
  const int64_t sections = config.activation == Activation::kSwiglu ? 2 : 1;
  return {std::move(module), groups, config.hidden, width * sections, Split::kColumn, sections};
}

LinearSpec fc2_spec(const Config& config, Module module, const ParameterGroups& groups,
                    int64_t width) {
  return {std::move(module), groups, width, config.hidden, Split::kRow};
}

Mlp::Mlp(ModelState& state, Section& section, int64_t width, const std::string& suffix)
    : config_(state.rank.config),
      numerics_(state.rank.numerics),
      fc1_(state, fc1_spec(config_, section.next("fc1" + suffix), state.rank.dense, width)),
      fc2_(state, fc2_spec(config_, section.next("fc2" + suffix), state.rank.dense, width)) {}

Tensor Mlp::forward(const Tensor& x, const Pass& pass) {
  const Tensor inner = fc1_.forward(x, pass);
  pass.save(inner);
  const Tensor activated = activate(config_, dense::as(inner, numerics_.wide));
  return fc2_.forward(dense::as(activated, numerics_.model), pass);
}

Tensor Mlp::backward(const Tensor& dy, const Pass& pass) {
  const Tensor d_activated = dense::as(fc2_.backward(dy, pass), numerics_.wide);
  const Tensor wide = dense::as(pass.take(), numerics_.wide);
  const Tensor d_inner = activate_backward(config_, d_activated, wide);
  return fc1_.backward(dense::as(d_inner, numerics_.model), pass);
}

}  // namespace reference
