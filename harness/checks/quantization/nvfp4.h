// What NVFP4 training adds to a cast: the Hadamard transform, and stochastic rounding.
#pragma once

#include <string>
#include <vector>

#include "harness/record/tensor.h"

namespace fp8check {

// A whole tensor after TransformerEngine's transform of each 16 rows, rounded to its own type.
class HadamardTransformed {
 public:
  static bool applies_to(const Tensor& source);

  explicit HadamardTransformed(const Tensor& source);
  HadamardTransformed(const HadamardTransformed&) = delete;
  HadamardTransformed& operator=(const HadamardTransformed&) = delete;

  const Tensor& tensor() const { return tensor_; }

 private:
  std::vector<double> values_;
  Tensor tensor_;  // points into them
};

// Judges stochastic rounding, whose draws we do not know. Each code must be a neighbour of its
// value, and over many elements the farther one must come as often as its share of the way says.
class StochasticRounding {
 public:
  explicit StochasticRounding(Dtype format) : format_(format) {}

  // Whether `code` may stand for `scaled`. If so, it counts towards the bias.
  bool admits(uint8_t code, float scaled);

  // Empty unless fair draws would give these codes less than once in 10^12 tensors.
  std::string bias() const;

 private:
  // Of independent events.
  struct Tally {
    void add(bool happened, double chance);
    bool is_plausible() const;

    double count = 0;
    double expected = 0;
    double variance = 0;
  };

  Dtype format_;
  Tally up_;
  Tally farther_;
};

}  // namespace fp8check
