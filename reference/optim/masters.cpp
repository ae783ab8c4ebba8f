#include "optim/masters.h"

namespace reference {

Masters::Masters(Rank& rank, const BucketLayout& layout) : rank_(rank), layout_(layout) {
  const Config& config = rank.config;
  const Tensor drawn = at::zeros({layout_.owned_size()}, rank.numerics.wide);
  const auto first_values = config.replay.empty() ? initial_values : replayed_values;
  for (const Fragment& fragment : layout_.fragments())
    fragment.in(drawn).copy_(first_values(*fragment.parameter, fragment.elements, config));
  values_ = rank.numerics.upload(drawn);
  if (config.offload.has(Offload::kOptimizer)) {
    const CopyStream stream = rank.device.copy_stream(config.stream_delay);
    host_ = {stream, stream.empty_on_host(drawn).copy_(drawn), stream.empty_on_host(drawn)};
  }
  optimizer_ =
      make_optimizer({config, layout_, (host_ ? drawn : values_).options(), rank.numerics});
}

void Masters::restored(int64_t updates) {
  updates_ = updates;
  if (host_) host_->values.copy_(values_);
}

void Masters::clip(const Tensor& gradients, double norm) {
  const double factor = std::min(1.0, rank_.config.clip / (norm + 1e-6));
  if (rank_.config.clip == 0 || factor == 1) return;
  rank_.features.count("clip");
  dense::scale(gradients, factor);
}

void Masters::step(const Tensor& gradients, double norm) {
  clip(gradients, norm);
  if (host_) {
    rank_.features.count("offload.optimizer");
    host_->stream.copy({gradients}, {host_->gradients}).wait_on_host();
    optimizer_->update(host_->values, host_->gradients, updates_);
    host_->stream.copy({host_->values}, {values_}).wait();
  } else {
    optimizer_->update(values_, gradients, updates_);
  }
  ++updates_;
}

}  // namespace reference
