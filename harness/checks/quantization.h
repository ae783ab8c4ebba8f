// The parts of the `quantization` check.
#pragma once

#include "harness/checks/findings.h"
#include "harness/checks/recipe.h"

namespace fp8check {

// The scales of `cast` fit each other and the rule, and its bytes are the cast of `source`.
void check_cast(const TensorKey& key, const Tensor& cast, const Tensor& source,
                const Quantization& rule, Findings& findings);

// A quantizer's entries follow the rule, and agree with the tensors of the same name.
void check_quantizer(const std::string& name, const Record& record, const Quantization& rule,
                     Findings& findings);

// Stated statistics at `captured` steps are those of the recorded tensors.
void check_statistics(const Record& record, const std::set<int>& captured, bool exact,
                      Findings& findings);

}  // namespace fp8check
