#include "model/dropout.h"

namespace reference {

Dropout::Dropout(Rank& rank, const std::string& name, Extent held)
    : rank_(rank), random_(rank.config.seed, name), held_(std::move(held)) {}

Dropout Dropout::of_tokens(Rank& rank, const std::string& name) {
  return {rank, name, rank.own_tokens().by(Extent::whole(rank.config.hidden))};
}

Tensor Dropout::operator()(const Tensor& x, const Pass& pass) const {
  const double probability = rank_.config.dropout;
  if (probability == 0 || pass.mode == PassMode::kEvaluate) return x;
  rank_.features.count("dropout");
  const auto threshold = static_cast<uint64_t>(probability * 0x1p32);
  const int64_t origin = pass.batch.first_sample * (held_.global / rank_.config.micro_batch);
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
