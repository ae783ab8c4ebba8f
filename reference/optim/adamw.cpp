#include "optim/adamw.h"

#include <cmath>

namespace reference {

AdamW::AdamW(Rank& rank, const BucketLayout& layout) : rank_(rank) {
  const Config& config = rank.config;
  const Tensor master = at::zeros({layout.owned_size()}, rank.numerics.wide);
  retained_ = at::ones_like(master);
  for (const Fragment& fragment : layout.fragments()) {
    fragment.in(master).copy_(initial_values(*fragment.parameter, fragment.elements, config));
    if (!fragment.parameter->placement.is_vector)
      fragment.in(retained_).fill_(1 - config.lr * config.weight_decay);
  }
  state_.master = rank.numerics.upload(master);
  if (config.offload.has("optimizer")) {
    stream_.emplace(rank.numerics.device, rank.cuda, config.stream_delay);
    host_master_ = stream_->empty_on_host(master).copy_(master);
    host_gradients_ = stream_->empty_on_host(master);
  } else {
    retained_ = rank.numerics.upload(retained_);
  }
  state_.exp_avg = at::zeros_like(retained_);
  state_.exp_avg_sq = at::zeros_like(retained_);
}

void AdamW::restored(int64_t updates) {
  state_.updates = updates;
  if (stream_) host_master_.copy_(state_.master);
}

void AdamW::step(const Tensor& gradients, double norm) {
  const Config& config = rank_.config;
  const auto updates = static_cast<double>(++state_.updates);
  const AdamStep step{.clip = config.clip > 0 ? std::min(1.0, config.clip / (norm + 1e-6)) : 1,
                      .step_size = config.lr / (1 - std::pow(AdamStep::kBeta1, updates)),
                      .deviation_factor = 1 / std::sqrt(1 - std::pow(AdamStep::kBeta2, updates))};
  if (step.clip < 1) rank_.features.count("clip");
  if (!stream_) {
    update(step, gradients, state_.master);
    return;
  }
  rank_.features.count("offload.optimizer");
  stream_->copy({gradients}, {host_gradients_}).wait_on_host();
  update(step, host_gradients_, host_master_);
  stream_->copy({host_master_}, {state_.master}).wait();
}

void AdamW::update(const AdamStep& step, const Tensor& gradients, const Tensor& master) const {
  const auto on_cpu = [&]<typename Real>(Real* masters) {
    adam_kernel(step, master.numel(), gradients.const_data_ptr<Real>(),
                retained_.const_data_ptr<Real>(), masters, state_.exp_avg.data_ptr<Real>(),
                state_.exp_avg_sq.data_ptr<Real>());
  };
  if (master.is_cpu()) {
    rank_.numerics.exact ? on_cpu(master.data_ptr<double>()) : on_cpu(master.data_ptr<float>());
    return;
  }
  // One rounding per operator, as in the CPU's loop: addcmul and its kin would fuse two.
  const Tensor g = gradients * step.clip;
  state_.exp_avg.mul_(AdamStep::kBeta1).add_(g * (1 - AdamStep::kBeta1));
  state_.exp_avg_sq.mul_(AdamStep::kBeta2).add_((g * g).mul_(1 - AdamStep::kBeta2));
  const Tensor deviation =
      state_.exp_avg_sq.sqrt().mul_(step.deviation_factor).add_(AdamStep::kEpsilon);
  master.mul_(retained_).sub_((state_.exp_avg / deviation).mul_(step.step_size));
}

}  // namespace reference
