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
  const int64_t tokens = config.micro_batch * config.own_seq();
  const int64_t features = by_head.numel() / tokens;
  const Tensor heads = dense::view(dense::as(by_head, rank_.numerics.model),
                                   {config.micro_batch, features / size_, config.own_seq(), size_});
  return dense::view(dense::contiguous(heads.transpose(1, 2)), {tokens, features});
}

Tensor HeadLayout::to_heads(const Tensor& by_token) const {
  const Config& config = rank_.config;
  const int64_t heads = by_token.size(1) / size_;
  const Tensor tokens = dense::view(dense::contiguous(by_token),
                                    {config.micro_batch, config.own_seq(), heads, size_});
  return dense::view(dense::as(dense::contiguous(tokens.transpose(1, 2)), rank_.numerics.wide),
                     {config.micro_batch, groups_, heads / groups_, config.own_seq(), size_});
}

Rope::Rope(const Rank& rank, int64_t size) {
  const int64_t half = divide_exactly(size, 2, "with rope, hidden / heads / 2");
  const Tensor frequencies = at::pow(rank.config.rope_base, at::arange(half, at::kDouble) / -half);
  const Tensor angles = at::outer(at::arange(rank.config.seq, at::kDouble), frequencies);
  const Tensor table =
      at::stack({angles.cos().repeat({1, 2}), at::cat({-angles.sin(), angles.sin()}, 1)});
  table_ = rank.numerics.upload(table.to(rank.numerics.wide));
}

Heads Rope::rotate(const Heads& heads, const Microbatch& batch, int direction) const {
  const Tensor& q = heads.q;
  const auto factors = table_.index_select(1, batch.own_positions)
                           .view({2, q.size(0), 1, 1, q.size(3), q.size(4)})
                           .unbind();
  const auto turn = [&](const Tensor& x) {
    return (x * factors[0]).addcmul_(x.roll(x.size(-1) / 2, -1), factors[1], direction);
  };
  return {turn(q), turn(heads.k), heads.v};
}

}  // namespace reference
