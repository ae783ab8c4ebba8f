#include "model/layer.h"

#include "base/error.h"

namespace reference {

Layer::Layer(ModelState& state, int64_t index)
    : prefix_(concat("layers.", index, ".")),
      norm1_(state, prefix_ + "norm1", order_of_layer(index), state.rank.config.hidden,
             state.rank.config.sequence_parallel()),
      attention_(state, prefix_, index, order_of_layer(index) + 1),
      dropout1_(Dropout::of_tokens(state.rank, prefix_ + "dropout1")),
      norm2_(state, prefix_ + "norm2", order_of_layer(index) + 4, state.rank.config.hidden,
             state.rank.config.sequence_parallel()),
      mlp_(state, prefix_, index, order_of_layer(index) + 5),
      dropout2_(Dropout::of_tokens(state.rank, prefix_ + "dropout2")) {}

Tensor Layer::forward(const Tensor& x, const Pass& pass) {
  const Tensor middle =
      dense::add(x, dropout1_(attention_.forward(norm1_.forward(x, pass), pass), pass));
  return dense::add(middle, dropout2_(mlp_.forward(norm2_.forward(middle, pass), pass), pass));
}

Tensor Layer::backward(const Tensor& dy, const Pass& pass) {
  const Tensor d_middle =
      dense::add(dy, norm2_.backward(mlp_.backward(dropout2_(dy, pass), pass), pass));
  return dense::add(d_middle,
                    norm1_.backward(attention_.backward(dropout1_(d_middle, pass), pass), pass));
}

}  // namespace reference
