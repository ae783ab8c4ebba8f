#include "model/dropout.h"

namespace reference {

Dropout::Dropout(Rank& rank, const std::string& name, int64_t per_sample, Extent held)
    : rank_(rank),
      random_(rank.config.seed, name),
      per_sample_(per_sample),
      held_(std::move(held)) {}

Dropout Dropout::of_tokens(Rank& rank, const std::string& name) {
  const Config& config = rank.config;
  const int64_t size = config.tokens() * config.hidden;
  return {rank, name, config.seq * config.hidden,
          config.sp ? rank.tp.share(size) : Extent::whole(size)};
}

Dropout Dropout::of_heads(Rank& rank, const std::string& name) {
  const Config& config = rank.config;
  const int64_t per_sample = config.heads * config.seq * config.seq;
  return {rank, name, per_sample,
          rank.tp.share(config.micro_batch * per_sample, config.micro_batch)};
}

Tensor Dropout::operator()(const Tensor& x, const Pass& pass) const {
  const double probability = rank_.config.dropout;
  if (probability == 0 || pass.mode == PassMode::kEvaluate) return x;
  rank_.features.count("dropout");
  const auto threshold = static_cast<uint64_t>(probability * 0x1p32);
  const int64_t origin = pass.batch.first_sample * per_sample_;
  const Tensor dropped = at::empty({held_.local()}, at::kBool);
  bool* next = dropped.data_ptr<bool>();
  for (const Range& range : held_.ranges) {
    for (int64_t i = range.begin; i < range.end(); ++i)
      *next++ = (random_.bits(origin + i) >> 32) < threshold;
  }
  return (x * (1 / (1 - probability)))
      .masked_fill_(rank_.numerics.upload(dropped).view(x.sizes()), 0);
}

}  // namespace reference
