#include <cmath>

#include "optim/optimizer.h"

namespace reference {
namespace {

class AdamW final : public Optimizer {
 public:
  explicit AdamW(const OptimizerContext& context)
      : context_(context),
        lr_(context.config.lr),
        beta1_(context.config.adam_beta1),
        beta2_(context.config.adam_beta2),
        epsilon_(context.config.adam_eps),
        retained_(context.by_parameter(
            [&](const Parameter& parameter) { return 1 - lr_ * context.weight_decay(parameter); })),
        exp_avg_(context.zeros()),
        exp_avg_sq_(context.zeros()) {}

  void update(const Tensor& masters, const Tensor& gradients, int64_t count) override {
    const auto updates = static_cast<double>(count + 1);
    exp_avg_.mul_(beta1_).add_(gradients * (1 - beta1_));
    exp_avg_sq_.mul_(beta2_).add_((gradients * gradients).mul_(1 - beta2_));
    const Tensor deviation = dense::square_root(exp_avg_sq_);
    deviation.mul_(1 / std::sqrt(1 - std::pow(beta2_, updates))).add_(epsilon_);
    masters.mul_(retained_).sub_(
        (exp_avg_ / deviation).mul_(lr_ / (1 - std::pow(beta1_, updates))));
  }

  NamedTensors state() const override { return {{"adam_m", exp_avg_}, {"adam_v", exp_avg_sq_}}; }

  nlohmann::json settings(const Parameter& parameter) const override {
    return {{"algorithm", "adamw"}, {"lr", lr_},
            {"beta1", beta1_},      {"beta2", beta2_},
            {"eps", epsilon_},      {"weight_decay", context_.weight_decay(parameter)}};
  }

 private:
  OptimizerContext context_;
  double lr_;
  double beta1_;
  double beta2_;
  double epsilon_;
  Tensor retained_;  // the share of each weight that its decay leaves
  Tensor exp_avg_;
  Tensor exp_avg_sq_;
};

}  // namespace

std::unique_ptr<Optimizer> make_adamw(const OptimizerContext& context) {
  return std::make_unique<AdamW>(context);
}

}  // namespace reference
