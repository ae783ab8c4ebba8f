#include "model/heads.h"

namespace reference {

HeadLayout::HeadLayout(Rank& rank)
    : rank_(rank),
      size_(divide_exactly(rank.config.hidden, rank.config.heads, "hidden / heads")),
      fused_features_((rank.config.heads + 2 * rank.config.query_groups()) * size_),
      queries_(divide_exactly(rank.config.heads, rank.config.query_groups(), "heads / kv_heads")) {
  const Config& config = rank.config;
  const int64_t own_heads = divide_exactly(config.heads, config.tp, "heads / tp");
  if (config.query_groups() >= config.tp) {
    groups_ = divide_exactly(config.query_groups(), config.tp, "kv_heads / tp");
    return;
  }
  const int64_t sharers = divide_exactly(config.tp, config.query_groups(), "tp / kv_heads");
  const int64_t group = rank.tp.rank() / sharers * (queries_ + 2) * size_;
  const int64_t own = group + rank.tp.rank() % sharers * own_heads * size_;
  const int64_t key = group + queries_ * size_;
  own_features_ = rank.numerics.upload(
      at::cat({at::arange(own, own + own_heads * size_), at::arange(key, key + 2 * size_)}));
  queries_ = own_heads;
}

Heads HeadLayout::unpack(const Tensor& fused) const {
  Tensor own = fused;
  if (own_features_.defined()) {
    rank_.features.count("shared_kv");
    own = rank_.tp.start_gather("qkv", fused.t().contiguous())
              .wait()
              .index_select(0, own_features_)
              .t();
  }
  const Tensor all = to_heads(own);
  return {all.narrow(2, 0, queries_), all.narrow(2, queries_, 1), all.narrow(2, queries_ + 1, 1)};
}

// The reduce-scatter also sums the gradients of a key and value that several ranks used.
Tensor HeadLayout::pack(const Heads& gradients) const {
  Tensor own = to_tokens(at::cat({gradients.q, gradients.k, gradients.v}, 2));
  if (!own_features_.defined()) return own;
  const Tensor all =
      own.new_zeros({fused_features_, own.size(0)}).index_copy_(0, own_features_, own.t());
  return rank_.tp.start_reduce_scatter("qkv gradient", all).wait().t().contiguous();
}

Tensor HeadLayout::to_tokens(const Tensor& by_head) const {
  const Config& config = rank_.config;
  const int64_t features = by_head.numel() / config.tokens();
  const Tensor heads = dense::view(dense::as(by_head, rank_.numerics.model),
                                   {config.micro_batch, features / size_, config.seq, size_});
  return dense::view(dense::contiguous(heads.transpose(1, 2)), {config.tokens(), features});
}

Tensor HeadLayout::to_heads(const Tensor& by_token) const {
  const Config& config = rank_.config;
  const int64_t heads = by_token.size(1) / size_;
  const Tensor tokens =
      dense::view(dense::contiguous(by_token), {config.micro_batch, config.seq, heads, size_});
  return dense::view(dense::as(dense::contiguous(tokens.transpose(1, 2)), rank_.numerics.wide),
                     {config.micro_batch, groups_, heads / groups_, config.seq, size_});
}

Rope::Rope(const Numerics& numerics, int64_t seq, int64_t size) {
  constexpr double kBase = 10000;
  const int64_t half = divide_exactly(size, 2, "with rope, hidden / heads / 2");
  const Tensor frequencies = at::pow(kBase, at::arange(half, at::kDouble) / -half);
  const Tensor angles = at::outer(at::arange(seq, at::kDouble), frequencies);
  cos_ = numerics.upload(angles.cos().repeat({1, 2}).to(numerics.wide));
  signed_sin_ = numerics.upload(at::cat({-angles.sin(), angles.sin()}, 1).to(numerics.wide));
}

Tensor Rope::forward(const Tensor& x) const {
  return rotate(x, 1);
}

Tensor Rope::backward(const Tensor& dy) const {
  return rotate(dy, -1);
}

Tensor Rope::rotate(const Tensor& x, int direction) const {
  return (x * cos_).addcmul_(x.roll(x.size(-1) / 2, -1), signed_sin_, direction);
}

}  // namespace reference
