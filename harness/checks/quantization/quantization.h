// The parts of the `quantization` check.
#pragma once

#include "harness/checks/findings.h"
#include "harness/checks/quantization/recipe.h"

namespace fp8check {

// Whether each `scale_inv` of `cast` is a usable number, and fits its scale.
bool check_inverses(const TensorKey& key, const Tensor& cast, Findings& findings);

// The bytes of `cast` are the cast of `source`, and its scales follow the rule.
void check_cast(const TensorKey& key, const Tensor& cast, const Tensor& source,
                const Quantization& rule, Findings& findings);

// A quantizer's entries follow the rule, and agree with the tensors of the same name. Returns
// whether any of their scales could be held to the rule.
bool check_quantizer(const std::string& name, const Record& record, const std::set<int>& captured,
                     const Quantization& rule, Findings& findings);

// Stated statistics at `captured` steps are those of the recorded tensors. Returns whether any
// could be computed again.
bool check_statistics(const Record& record, const std::set<int>& captured, bool exact,
                      Findings& findings);

}  // namespace fp8check
