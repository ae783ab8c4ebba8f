#include "model/chunk.h"

namespace reference {

Offloader::Offloader(Rank& rank)
    : rank_(rank),
      // The way out is the slower, or a reload that did not wait for it would still come second.
      outgoing_(rank.device.copy_stream(2 * rank.config.stream_delay)),
      incoming_(rank.device.copy_stream(rank.config.stream_delay)) {}

Transfer Offloader::offload(const Tape& tape) {
  Tape on_host;
  for (const Tensor& tensor : tape) on_host.push_back(outgoing_.empty_on_host(tensor));
  return outgoing_.copy(tape, std::move(on_host));
}

Transfer Offloader::reload(Transfer& offloaded) {
  rank_.features.count("offload.activations");
  Tape on_device;
  for (const Tensor& tensor : offloaded.targets()) {
    on_device.push_back(dense::empty(tensor.sizes(), tensor.scalar_type(), rank_.numerics.device));
  }
  incoming_.follow(offloaded);
  return incoming_.copy(offloaded.targets(), std::move(on_device));
}

Chunk::Chunk(ModelState& state, int64_t block)
    : state_(state), recomputes_(state.rank.config.recompute == Recompute::kFull) {
  const Config& config = state.rank.config;
  const int64_t blocks = config.pp * config.vpp;
  const int64_t size = config.layers / blocks;
  if (block == 0) embedding_.emplace(state, Section::embedding());
  for (int64_t layer = 0; layer < size; ++layer)
    layers_.emplace_back(state, Section::layer(block * size + layer));
  if (block == blocks - 1)
    head_.emplace(state, Section::head(config), embedding_ ? &*embedding_ : nullptr);
  if (config.offload.has(Offload::kActivations)) offloader_.emplace(state.rank);
}

Tensor Chunk::forward(Tensor x, const Microbatch& batch, PassMode mode) {
  const bool trains = mode == PassMode::kTrain;
  InFlight flight{state_.forward_history.scales()};
  Pass pass{batch, mode, flight.forward_scales};
  if (embedding_) x = embedding_->forward(pass);
  for (size_t index = 0; index < layers_.size(); ++index) {
    x = trains ? forward_layer(index, x, pass, flight) : layers_[index].forward(x, pass);
  }
  if (trains) pass.tape = &flight.head_tape;
  if (head_) x = head_->forward(x, pass);
  if (trains) in_flight_.emplace(batch.index, std::move(flight));
  return x;
}

Tensor Chunk::forward_layer(size_t index, const Tensor& x, Pass pass, InFlight& flight) {
  Tape tape;
  if (recomputes_) {
    tape.push_back(x);
  } else {
    pass.tape = &tape;
  }
  Tensor y = layers_[index].forward(x, pass);
  if (offloader_) {
    flight.offloaded.push_back(offloader_->offload(tape));
    tape.clear();
  }
  flight.tapes.push_back(std::move(tape));
  return y;
}

// A layer's tape is reloaded while the layer after it computes.
Tensor Chunk::backward(Tensor dy, const Microbatch& batch) {
  InFlight flight = std::move(in_flight_.at(batch.index));
  in_flight_.erase(batch.index);
  const Pass pass{batch, PassMode::kTrain, flight.forward_scales, &flight.head_tape};
  Transfer next = offloader_ ? offloader_->reload(flight.offloaded.back()) : Transfer();
  if (head_) dy = head_->backward(pass);
  for (size_t index = layers_.size(); index-- > 0;) {
    if (offloader_) {
      next.wait();
      flight.tapes[index] = next.targets();
      if (index > 0) next = offloader_->reload(flight.offloaded[index - 1]);
    }
    dy = backward_layer(index, dy, pass, std::move(flight.tapes[index]));
  }
  if (embedding_) embedding_->backward(dy, pass);
  return dy;
}

Tensor Chunk::backward_layer(size_t index, const Tensor& dy, Pass pass, Tape tape) {
  pass.tape = &tape;
  if (recomputes_) {
    state_.rank.features.count("recompute.full");
    layers_[index].forward(pass.take(),
                           {pass.batch, PassMode::kReplay, pass.forward_scales, &tape});
  }
  return layers_[index].backward(dy, pass);
}

}  // namespace reference
