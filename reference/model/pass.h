#pragma once

#include <optional>
#include <vector>

#include "fp8/amax_history.h"

namespace reference {

// Tokens are laid out sample after sample. The tensors have the rank's `rows` of them.
struct Microbatch {
  Extent rows_or(int64_t count) const { return rows ? *rows : Extent::whole(count); }

  int64_t index = 0;         // in the step's global batch
  int64_t first_sample = 0;  // counted over the whole run
  bool is_first = true;      // of this rank's microbatches in the step
  bool is_last = true;
  Tensor inputs;         // [tokens]
  Tensor targets;        // [tokens]
  Tensor loss_weights;   // [tokens, 1]: 0 if masked, else 1 / the global batch's unmasked tokens
  Tensor own_positions;  // [tokens]
  std::vector<int64_t> positions;  // of every token of the microbatch, in its document
  std::optional<Extent> rows;      // absent: all of them

  // An expert sees a microbatch of only its own tokens. This says which they were in the whole one.
  std::vector<int64_t> routed;
};

enum class PassMode { kTrain, kReplay, kEvaluate };

// What a forward pass keeps for its backward pass, which takes it back in reverse order. The
// backward passes are written by hand, so this is all that they can see: recomputing is dropping
// a tape, and offloading is moving it.
using Tape = std::vector<Tensor>;

// One microbatch on its way through one chunk of layers, forward and back.
struct Pass {
  // Contiguous, so that a copy that comes back from the host leads to the same kernels.
  void save(const Tensor& tensor) const {
    if (tape) tape->push_back(dense::contiguous(tensor));
  }

  Tensor take() const {
    TORCH_CHECK(tape && !tape->empty(), "a backward pass needs a tensor that was not saved");
    Tensor tensor = std::move(tape->back());
    tape->pop_back();
    return tensor;
  }

  const Microbatch& batch;
  PassMode mode;
  Scales forward_scales;  // delayed scales as they were at the first forward, which a replay needs
  Tape* tape = nullptr;
};

}  // namespace reference
