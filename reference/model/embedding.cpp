#include "model/embedding.h"

namespace reference {

Parameter vocabulary_parameter(const Rank& rank, const Module& module) {
  const Config& config = rank.config;
  Parameter weight(module, "weight", {rank.tp.share(config.vocab), Extent::whole(config.hidden)},
                   rank.dense);
  weight.is_tied = config.tied && config.pp > 1;
  return weight;
}

Tensor own_one_hot(const Rank& rank, const Parameter& weight, const Tensor& tokens) {
  const Range own = weight.placement.rows.ranges.front();
  return tokens.unsqueeze(1)
      .eq(at::arange(own.begin, own.end(), tokens.options()))
      .to(rank.numerics.wide);
}

Parameter Embedding::words_of(const Rank& rank, Section& section) {
  return vocabulary_parameter(rank, section.next("embedding"));
}

Embedding::Embedding(ModelState& state, Section section)
    : state_(state),
      rank_(state.rank),
      words_(state.add(words_of(rank_, section))),
      dropout_(Dropout::of_tokens(rank_, section.name_of("embedding_dropout"))) {
  const Config& config = rank_.config;
  if (config.position != Position::kLearned) return;
  positions_ = &state.add({section.next("position"), "weight",
                           Placement::whole(config.seq, config.hidden), rank_.dense});
}

Tensor Embedding::forward(const Pass& pass) {
  const Range own = words_.placement.rows.ranges.front();
  const Tensor rows = pass.batch.inputs - own.begin;
  const Tensor held = rows.clamp(0, own.size - 1);
  const Tensor partial =
      state_.use(words_, pass).index_select(0, held).masked_fill_(held.ne(rows).unsqueeze(1), 0);
  const Tensor x = rank_.config.sp ? rank_.tp.start_reduce_scatter("embedding", partial).wait()
                                   : rank_.tp.start_sum("embedding", partial, nullptr).wait();
  if (positions_) {
    const Tensor own_positions = pass.batch.own_positions.narrow(
        0, rank_.config.sp ? rank_.tp.rank() * x.size(0) : 0, x.size(0));
    x.add_(state_.use(*positions_, pass).index_select(0, own_positions));
  }
  return state_.show(words_.module.name, Flow::kOutput, dropout_(x, pass), pass);
}

void Embedding::backward(const Tensor& dy, const Pass& pass) {
  const Config& config = rank_.config;
  Tensor dx = dropout_(state_.show(words_.module.name, Flow::kGradOutput, dy, pass), pass);
  if (config.sp) dx = rank_.tp.start_gather("embedding gradient", dx).wait();
  dx = dx.to(rank_.numerics.wide);
  // A product, because index_add_ on a GPU sums in no fixed order.
  const auto add_to_rows = [&](const Parameter& table, const Tensor& rows) {
    const Tensor marks = own_one_hot(rank_, table, rows);
    state_.accumulate(table, dense::product({marks, /*is_transposed=*/true}, {dx}), pass);
  };
  if (positions_) add_to_rows(*positions_, pass.batch.own_positions);
  add_to_rows(words_, pass.batch.inputs);
}

}  // namespace reference
