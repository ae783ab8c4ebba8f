#include "model/layer.h"

#include "model/moe/moe.h"

namespace reference {
namespace {

std::unique_ptr<FeedForward> make_feed_forward(ModelState& state, Section& section) {
  if (state.rank.config.experts > 0) return std::make_unique<Moe>(state, section);
  return std::make_unique<Mlp>(state, section, state.rank.config.ffn_size());
}

}  // namespace

Layer::Layer(ModelState& state, Section section)
    : state_(state),
      name_(section.name()),
      norm1_(state, section.next("norm1"), state.rank.config.hidden, state.rank.config.sp),
      attention_(state, section),
      dropout1_(Dropout::of_tokens(state.rank, section.name_of("dropout1"))),
      norm2_(state, section.next("norm2"), state.rank.config.hidden, state.rank.config.sp),
      mlp_(make_feed_forward(state, section)),
      dropout2_(Dropout::of_tokens(state.rank, section.name_of("dropout2"))) {}

Tensor Layer::forward(const Tensor& x, const Pass& pass) {
  state_.show(name_, Flow::kInput, x, pass);
  const Tensor middle =
      dense::add(x, dropout1_(attention_.forward(norm1_.forward(x, pass), pass), pass));
  const Tensor y =
      dense::add(middle, dropout2_(mlp_->forward(norm2_.forward(middle, pass), pass), pass));
  return state_.show(name_, Flow::kOutput, y, pass);
}

Tensor Layer::backward(const Tensor& dy, const Pass& pass) {
  state_.show(name_, Flow::kGradOutput, dy, pass);
  const Tensor d_middle =
      dense::add(dy, norm2_.backward(mlp_->backward(dropout2_(dy, pass), pass), pass));
  const Tensor dx = dense::add(
      d_middle, norm1_.backward(attention_.backward(dropout1_(d_middle, pass), pass), pass));
  return state_.show(name_, Flow::kGradInput, dx, pass);
}

}  // namespace reference
