#include "model/head.h"

namespace reference {
namespace {

Parameter& head_weight(ModelState& state, const Module& head, Embedding* embedding) {
  if (!state.rank.config.tied) return state.add(vocabulary_parameter(state.rank, head));
  if (embedding) {
    ++embedding->words().uses;
    return embedding->words();
  }
  Section first = Section::embedding();
  Parameter& copy = state.add(Embedding::words_of(state.rank, first));
  copy.is_copy = true;
  return copy;
}

}  // namespace

Head::Head(ModelState& state, Section section, Embedding* embedding)
    : rank_(state.rank),
      norm_(state, section.next("final_norm"), rank_.config.hidden, rank_.config.sp),
      module_(section.next("head")),
      weight_(head_weight(state, module_, embedding)),
      logits_(state, {module_, rank_.dense, rank_.config.hidden, rank_.config.vocab, Split::kColumn,
                      1, &weight_}) {}

// With z the logits and t the smoothed target: loss = log sum(exp z) - sum(t z), and its gradient
// is softmax(z) - t.
Tensor Head::forward(const Tensor& x, const Pass& pass) {
  const Tensor z = logits_.forward(norm_.forward(x, pass), pass).to(rank_.numerics.wide);
  const Tensor largest = z.amax(1, /*keepdim=*/true);
  rank_.tp.max("largest logit", largest);
  z.sub_(largest);

  const Tensor target = own_one_hot(rank_, weight_, pass.batch.targets);
  if (const double smoothing = rank_.config.label_smoothing; smoothing > 0) {
    target.mul_(1 - smoothing).add_(smoothing / static_cast<double>(rank_.config.vocab));
  }
  const Tensor exp_z = z.exp();
  const Tensor sums = at::stack({exp_z.sum(1, true), z.mul_(target).sum(1, true)});
  rank_.tp.sum("softmax sums", sums);

  const Tensor& weights = pass.batch.loss_weights;
  if (pass.tape) {
    const Tensor gradient = exp_z.div_(sums[0]).sub_(target).mul_(weights);
    if (rank_.config.loss_scale != 1) dense::scale(gradient, rank_.config.loss_scale);
    pass.save(dense::as(gradient, rank_.numerics.model));
  }
  return sums[0].log().sub_(sums[1]).mul_(weights).sum();
}

Tensor Head::backward(const Pass& pass) {
  return norm_.backward(logits_.backward(pass.take(), pass), pass);
}

}  // namespace reference
