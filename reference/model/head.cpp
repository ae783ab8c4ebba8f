#include "model/head.h"

#include "model/layer.h"

namespace reference {
namespace {

Parameter& head_weight(ModelState& state, Embedding* embedding) {
  const Config& config = state.rank.config;
  if (!config.tied) {
    return state.add(
        vocabulary_parameter(state.rank, "head.weight", order_of_layer(config.layers) + 1));
  }
  if (embedding) {
    ++embedding->words().uses;
    return embedding->words();
  }
  Parameter& copy = state.add(vocabulary_parameter(state.rank, "embedding.weight", 0));
  copy.is_copy = true;
  return copy;
}

}  // namespace

Head::Head(ModelState& state, Embedding* embedding)
    : rank_(state.rank),
      norm_(state, "final_norm", order_of_layer(rank_.config.layers), rank_.config.hidden,
            rank_.config.sequence_parallel()),
      weight_(head_weight(state, embedding)),
      logits_(state, {"head", rank_.config.layers, weight_.order, rank_.config.hidden,
                      rank_.config.vocab, Split::kColumn, 1, &weight_}) {}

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
