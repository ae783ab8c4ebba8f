#pragma once

#include <string>

#include "fp8/quantizer.h"

namespace reference {

// The format of gradients under the case's recipe.
const Format& gradient_format(const Config& config);

// How the linear layer `name`, in transformer layer `layer`, casts one tensor for one GEMM. This is
// the recipe, less the bf16 layers and after the debugging overrides.
CastRule cast_rule(const Config& config, const std::string& name, int64_t layer, GemmKind gemm,
                   TensorKind tensor);

// Throws if a key selects a layer that the model does not have.
void validate_layer_selections(const Config& config);

}  // namespace reference
