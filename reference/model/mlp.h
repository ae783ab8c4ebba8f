#pragma once

#include "model/linear.h"

namespace reference {

// gelu(x), or with SwiGLU silu(gate) * up, where x is [gate, up].
Tensor activate(const Config& config, const Tensor& x);
Tensor activate_backward(const Config& config, const Tensor& dy, const Tensor& x);

// The two layers of an MLP of that `width`.
LinearSpec fc1_spec(const Config& config, Module module, const ParameterGroups& groups,
                    int64_t width);
LinearSpec fc2_spec(const Config& config, Module module, const ParameterGroups& groups,
                    int64_t width);

// What follows attention in a layer.
class FeedForward {
 public:
  virtual ~FeedForward() = default;

  virtual Tensor forward(const Tensor& x, const Pass& pass) = 0;
  virtual Tensor backward(const Tensor& dy, const Pass& pass) = 0;
};

// fc2(activate(fc1(x)))
class Mlp final : public FeedForward {
 public:
  // `suffix` follows the layers' names.
  Mlp(ModelState& state, Section& section, int64_t width, const std::string& suffix = "");

  Tensor forward(const Tensor& x, const Pass& pass) override;
  Tensor backward(const Tensor& dy, const Pass& pass) override;

 private:
  const Config& config_;
  const Numerics& numerics_;
  Linear fc1_;
  Linear fc2_;
};

}  // namespace reference
