#pragma once

#include "fp8/quantizer.h"

namespace reference {

// With x [tokens, in], w [out, in] and dy [tokens, out]:
//   fprop(x, w) = x w'      dgrad(dy, w) = dy w      wgrad(dy, x) = dy' x
// The result has the model's type, or that of gradients for wgrad.
Tensor gemm(Rank& rank, GemmKind kind, const Operand& a, const Operand& b);

}  // namespace reference
