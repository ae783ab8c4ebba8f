#include "model/embedding.h"

#include <span>

namespace reference {

Parameter vocabulary_parameter(const Rank& rank, const std::string& name, int64_t order) {
  return {.name = name,
          .placement = {rank.tp_share(rank.config.vocab), Extent::whole(rank.config.hidden)},
          .order = order,
          .is_tied = rank.config.tied && rank.config.pp > 1};
}

Tensor own_one_hot(const Rank& rank, const Parameter& weight, const Tensor& tokens) {
  const Range own = weight.placement.rows.ranges.front();
  if (!tokens.is_cpu()) {
    return tokens.unsqueeze(1)
        .eq(at::arange(own.begin, own.end(), tokens.options()))
        .to(rank.numerics.wide);
  }
  const Tensor marks = dense::zeros({tokens.numel(), own.size}, at::kDouble, at::kCPU);
  auto* row = marks.data_ptr<double>();
  for (const int64_t token : std::span(tokens.const_data_ptr<int64_t>(), tokens.numel())) {
    if (token >= own.begin && token < own.end()) row[token - own.begin] = 1;
    row += own.size;
  }
  return dense::as(marks, rank.numerics.wide);
}

Embedding::Embedding(ModelState& state)
    : state_(state),
      rank_(state.rank),
      words_(state.add(vocabulary_parameter(rank_, "embedding.weight", 0))),
      dropout_(Dropout::of_tokens(rank_, "embedding_dropout")) {
  const Config& config = rank_.config;
  if (config.position != "learned") return;
  positions_ = &state.add({"position.weight", Placement::whole(config.seq, config.hidden), 1});
  own_positions_ =
      rank_.numerics.upload(at::tensor(rank_.own_tokens().indices()).remainder(config.seq));
}

Tensor Embedding::forward(const Pass& pass) {
  const Range own = words_.placement.rows.ranges.front();
  const Tensor rows = pass.batch.inputs - own.begin;
  const Tensor held = rows.clamp(0, own.size - 1);
  const Tensor partial =
      state_.use(words_, pass).index_select(0, held).masked_fill_(held.ne(rows).unsqueeze(1), 0);
  const Tensor x = rank_.config.sequence_parallel()
                       ? rank_.tp.start_reduce_scatter("embedding", partial).wait()
                       : rank_.tp.start_sum("embedding", partial, nullptr).wait();
  if (positions_) x.add_(state_.use(*positions_, pass).index_select(0, own_positions_));
  return dropout_(x, pass);
}

void Embedding::backward(const Tensor& dy, const Pass& pass) {
  const Config& config = rank_.config;
  Tensor dx = dropout_(dy, pass);
  if (config.sequence_parallel()) dx = rank_.tp.start_gather("embedding gradient", dx).wait();
  dx = dx.to(rank_.numerics.wide);
  if (positions_) {
    state_.accumulate(*positions_, dx.view({config.micro_batch, config.seq, config.hidden}).sum(0),
                      pass);
  }
  const Tensor marks = own_one_hot(rank_, words_, pass.batch.inputs);
  // A product, because index_add_ on a GPU sums in no fixed order.
  state_.accumulate(words_, dense::product({marks, /*is_transposed=*/true}, {dx}), pass);
}

}  // namespace reference
