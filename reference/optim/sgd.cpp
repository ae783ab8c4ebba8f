#include "optim/optimizer.h"

namespace reference {
namespace {

// PyTorch's, with no dampening:  buffer = momentum buffer + g + decay w;  w -= lr buffer.
class Sgd final : public Optimizer {
 public:
  explicit Sgd(const OptimizerContext& context)
      : context_(context),
        decay_(context.by_parameter(
            [&](const Parameter& parameter) { return context.weight_decay(parameter); })),
        buffer_(context.zeros()) {}

  void update(const Tensor& masters, const Tensor& gradients, int64_t /*count*/) override {
    buffer_.mul_(context_.config.momentum).add_((masters * decay_).add_(gradients));
    masters.sub_(buffer_ * context_.config.lr);
  }

  NamedTensors state() const override { return {{"momentum", buffer_}}; }

  nlohmann::json settings(const Parameter& parameter) const override {
    return {{"algorithm", "sgd"},
            {"lr", context_.config.lr},
            {"momentum", context_.config.momentum},
            {"dampening", 0},
            {"nesterov", false},
            {"weight_decay", context_.weight_decay(parameter)}};
  }

 private:
  OptimizerContext context_;
  Tensor decay_;
  Tensor buffer_;
};

}  // namespace

std::unique_ptr<Optimizer> make_sgd(const OptimizerContext& context) {
  return std::make_unique<Sgd>(context);
}

}  // namespace reference
