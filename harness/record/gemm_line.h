// A record's `gemm` line: some rows and columns of one FP8 GEMM.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "harness/record/safetensors.h"
#include "harness/record/tensor.h"

namespace fp8check {

class TensorLines;

struct GemmSample {
  GemmSample(const Fields& line, TensorLines& files, int of_rank);

  // Where its result stands in the data flow.
  TensorKey key() const;

  int rank;
  int step;
  std::string weight;
  std::string gemm;      // fprop, dgrad or wgrad
  std::string left_out;  // why the line has no arrays

  // result [R, C] = left [R, K] x right [C, K] transposed, plus addend [R, C].
  std::array<StoredArray, 2> operands;
  StoredArray result;
  std::optional<StoredArray> addend;
  int roundings = 1;     // to the result's type
  bool is_fast = false;  // the tensor cores' narrow sums ran over all of K
  // For each operand, the ranks that gathered it. Empty if it is this rank's own.
  std::array<std::string, 2> gathered_by;
};

}  // namespace fp8check
