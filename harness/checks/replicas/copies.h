// The part of `replicas` that compares the pieces of one tensor with each other.
#pragma once

#include "harness/checks/findings.h"

namespace fp8check {

// All pieces have one type, and the same bits where they overlap. The odd one out is blamed.
void require_equal_copies(const TensorKey& key, const Tensor& tensor, Findings& findings);

}  // namespace fp8check
