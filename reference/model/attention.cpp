#include "model/attention.h"

#include <cmath>
#include <limits>

namespace reference {
namespace {

constexpr bool kTransposed = true;

// A group's queries are stacked, so that they meet their one key in one product.
Tensor by_group(const Tensor& heads) {
  return dense::view(dense::contiguous(heads),
                     {heads.size(0) * heads.size(1), heads.size(2) * heads.size(3), heads.size(4)});
}

// Each TP rank norms its own heads, so the weights' gradients are always partial.
std::optional<Norm> head_norm(ModelState& state, const Module& module, int64_t size) {
  if (!state.rank.config.qk_norm) return std::nullopt;
  return Norm(state, module, size, /*sums_over_tp=*/true);
}

}  // namespace

Attention::Attention(ModelState& state, Section& section)
    : rank_(state.rank),
      layout_(rank_),
      score_scale_(1 / std::sqrt(static_cast<double>(layout_.size()))),
      keeps_probabilities_(rank_.config.recompute != Recompute::kSelective),
      qkv_(state, {section.next("qkv"), rank_.dense, rank_.config.hidden, layout_.fused_features(),
                   Split::kColumn}),
      q_norm_(head_norm(state, section.next("q_norm"), layout_.size())),
      k_norm_(head_norm(state, section.next("k_norm"), layout_.size())),
      dropout_(Dropout::of_heads(rank_, section.name_of("attention_dropout"))),
      proj_(state, {section.next("proj"), rank_.dense, rank_.config.hidden, rank_.config.hidden,
                    Split::kRow}) {
  const int64_t seq = rank_.config.seq;
  const Tensor all_masked =
      at::full({seq, seq}, -std::numeric_limits<double>::infinity(), rank_.numerics.wide);
  causal_mask_ = rank_.numerics.upload(all_masked.triu(1).repeat({layout_.queries(), 1}).flatten());
  if (rank_.config.position == Position::kRope) rope_.emplace(rank_.numerics, seq, layout_.size());
}

Tensor Attention::forward(const Tensor& x, const Pass& pass) {
  Heads heads = layout_.unpack(qkv_.forward(x, pass));
  if (q_norm_) heads.q = q_norm_->forward(heads.q, pass);
  if (k_norm_) heads.k = k_norm_->forward(heads.k, pass);
  if (rope_) heads = {rope_->forward(heads.q), rope_->forward(heads.k), heads.v};
  return proj_.forward(layout_.to_tokens(attend(heads, pass)), pass);
}

Tensor Attention::backward(const Tensor& dy, const Pass& pass) {
  Heads gradients = attend_backward(layout_.to_heads(proj_.backward(dy, pass)), pass);
  if (rope_) gradients = {rope_->backward(gradients.q), rope_->backward(gradients.k), gradients.v};
  if (k_norm_) gradients.k = k_norm_->backward(gradients.k, pass);
  if (q_norm_) gradients.q = q_norm_->backward(gradients.q, pass);
  return qkv_.backward(layout_.pack(gradients), pass);
}

Tensor Attention::probabilities(const Tensor& q, const Tensor& k) const {
  const Tensor scores = dense::product({q}, {k, kTransposed});
  dense::scale(scores, score_scale_);
  dense::add_to(dense::view(scores, {scores.size(0), causal_mask_.numel()}), causal_mask_);
  return at::_softmax(scores, -1, /*half_to_float=*/false);
}

Tensor Attention::attend(const Heads& heads, const Pass& pass) {
  const Heads grouped{by_group(heads.q), by_group(heads.k), by_group(heads.v)};
  const Tensor p = probabilities(grouped.q, grouped.k);
  if (keeps_probabilities_) pass.save(p);
  for (const Tensor& tensor : {grouped.q, grouped.k, grouped.v}) pass.save(tensor);
  return dense::product({dropout_(p, pass)}, {grouped.v});
}

Heads Attention::attend_backward(const Tensor& d_context, const Pass& pass) {
  const Tensor v = pass.take();
  const Tensor k = pass.take();
  const Tensor q = pass.take();
  if (!keeps_probabilities_) rank_.features.count("recompute.selective");
  const Tensor p = keeps_probabilities_ ? pass.take() : probabilities(q, k);

  const Tensor d_out = by_group(d_context);
  const Tensor d_p = dropout_(dense::product({d_out}, {v, kTransposed}), pass);
  const Tensor d_scores = at::_softmax_backward_data(d_p, p, -1, p.scalar_type());
  dense::scale(d_scores, score_scale_);
  const auto by_head = [&](const Tensor& grouped) {
    const int64_t seq = d_context.size(3);
    return dense::view(grouped, {d_context.size(0), d_context.size(1), grouped.size(1) / seq, seq,
                                 d_context.size(4)});
  };
  return {by_head(dense::product({d_scores}, {k})),
          by_head(dense::product({d_scores, kTransposed}, {q})),
          by_head(dense::product({dropout_(p, pass), kTransposed}, {d_out}))};
}

}  // namespace reference
