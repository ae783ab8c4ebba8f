// How one gradient differs from another: by a factor, or by noise that has no direction.
#pragma once

#include "harness/record/record.h"

namespace fp8check {

// Fewer elements than this give no steady distance or gain.
constexpr int64_t kEnoughElements = 32;

// A record's whole gradients of the first step that updates the weights.
struct FirstGradients {
  explicit FirstGradients(const Record& record);
  // The tensor itself, or for an expert that got no token the busiest expert of its kind.
  const Tensor& yardstick(const TensorKey& key, const Tensor& tensor) const;
  // What a distance from this one of them is measured against.
  double size_of(const TensorKey& key, const Tensor& tensor) const;

  std::vector<std::pair<TensorKey, const Tensor*>> all;
  double largest_norm = 0;
  std::map<TensorKey, const Tensor*> stand_ins;  // of the idle experts
};

struct GradientFit {
  double our_norm = 0;
  double their_norm = 0;
  double distance = 0;  // L2, absolute
  // Nearly our_norm / their_norm - 1. Noise of one size on both sides leaves it at 0.
  double gain = 0;
  double noise = 0;  // the distance that no factor explains, as a share of the norms
  // The standard error of `gain`, from how much it varies between rows and between columns.
  double gain_error = 0;
  double rows = 0;  // how many rows of equal size would spread the norm as evenly
};

// Over `region` of two whole tensors of one shape.
GradientFit fit_gradient(const Tensor& ours, const Tensor& theirs, const Region& region);

}  // namespace fp8check
