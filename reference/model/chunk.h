#pragma once

#include <deque>
#include <map>
#include <optional>

#include "model/head.h"
#include "model/layer.h"

namespace reference {

// Parks tapes in host memory between their forward and backward passes.
class Offloader {
 public:
  explicit Offloader(Rank& rank);

  Transfer offload(const Tape& tape);

  // Its targets are the tape again, once it has been awaited.
  Transfer reload(Transfer& offloaded);

 private:
  Rank& rank_;
  CopyStream outgoing_;
  CopyStream incoming_;
};

// One block of consecutive layers. The first block has the embedding too, and the last the head.
class Chunk {
 public:
  Chunk(ModelState& state, int64_t block);

  // Returns the activation for the next block, or the loss. `batch` must outlive the backward pass.
  Tensor forward(Tensor x, const Microbatch& batch, PassMode mode);

  // Returns the gradient for the block before.
  Tensor backward(Tensor dy, const Microbatch& batch);

  bool has_head() const { return head_.has_value(); }

 private:
  // A microbatch between its forward and backward passes.
  struct InFlight {
    Scales forward_scales;
    std::vector<Tape> tapes;          // by layer; under full recompute, only the layer's input
    std::vector<Transfer> offloaded;  // by layer, in place of the tapes
    Tape head_tape;
  };

  Tensor forward_layer(size_t index, const Tensor& x, Pass pass, InFlight& flight);
  Tensor backward_layer(size_t index, const Tensor& dy, Pass pass, Tape tape);

  ModelState& state_;
  bool recomputes_;
  std::optional<Embedding> embedding_;
  std::deque<Layer> layers_;
  std::optional<Head> head_;
  std::optional<Offloader> offloader_;
  std::map<int64_t, InFlight> in_flight_;  // by microbatch
};

}  // namespace reference
