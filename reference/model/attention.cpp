#include "model/attention.h"

namespace reference {
namespace {

// Each TP rank norms its own heads, so the weights' gradients are always partial.
std::optional<Norm> head_norm(ModelState& state, const Module& module, int64_t size) {
  if (!state.rank.config.qk_norm) return std::nullopt;
  return Norm(state, module, size, /*sums_over_tp=*/true);
}

}  // namespace

Attention::Attention(ModelState& state, Section& section)
    : rank_(state.rank),
      layout_(rank_),
      qkv_(state, {section.next("qkv"), rank_.dense, rank_.config.hidden, layout_.fused_features(),
                   Split::kColumn}),
      q_norm_(head_norm(state, section.next("q_norm"), layout_.size())),
      k_norm_(head_norm(state, section.next("k_norm"), layout_.size())),
      core_(make_core_attention(rank_, section.name_of("attention_dropout"))),
      proj_(state, {section.next("proj"), rank_.dense, rank_.config.hidden, rank_.config.hidden,
                    Split::kRow}) {
  if (rank_.config.position == Position::kRope) rope_.emplace(rank_, layout_.size());
}

Tensor Attention::forward(const Tensor& x, const Pass& pass) {
  Heads heads = layout_.unpack(qkv_.forward(x, pass));
  if (q_norm_) heads.q = q_norm_->forward(heads.q, pass);
  if (k_norm_) heads.k = k_norm_->forward(heads.k, pass);
  if (rope_) heads = rope_->forward(heads, pass.batch);
  return proj_.forward(layout_.to_tokens(core_->forward(heads, pass)), pass);
}

Tensor Attention::backward(const Tensor& dy, const Pass& pass) {
  Heads gradients = core_->backward(layout_.to_heads(proj_.backward(dy, pass)), pass);
  if (rope_) gradients = rope_->backward(gradients, pass.batch);
  if (k_norm_) gradients.k = k_norm_->backward(gradients.k, pass);
  if (q_norm_) gradients.q = q_norm_->backward(gradients.q, pass);
  return qkv_.backward(layout_.pack(gradients), pass);
}

}  // namespace reference
