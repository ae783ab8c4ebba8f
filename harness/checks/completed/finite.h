// Finds NaN and infinity. Each metric and each tensor is reported once, where it first has one.
#pragma once

#include "harness/checks/findings.h"

namespace fp8check {

// `label` comes before a metric's name, and `if_nan` after the word "nan".
void require_finite(const Metrics& metrics, std::string_view label, std::string_view if_nan,
                    Findings& findings);
void require_finite(const TensorKey& key, const Tensor& tensor, Findings& findings);

}  // namespace fp8check
