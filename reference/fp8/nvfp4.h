// What NVFP4 adds to a cast, as TransformerEngine defines it.
#pragma once

#include "base/random.h"
#include "fp8/amax_history.h"

namespace reference {

inline constexpr int64_t kNvfp4Block = 16;

// From the amaxes of all the tensor's tiles. Each `scale_inv` is an E4M3 value, and the tensor's
// scale gives the largest tile the largest of those.
Scales two_level_scales(const Device& device, const Tensor& amax);

// Mixes each 16 rows by an orthogonal matrix, which spreads their outliers and leaves wgrad's
// product as it was. Rows of zeros are added to fill the last 16.
Tensor hadamard_transform(const Tensor& values, const Numerics& numerics);

// fp32 numbers between 0 and 1 for a rank's part of a matrix, by global position.
Tensor rounding_draws(const Random& random, const Placement& placement, const Numerics& numerics);

}  // namespace reference
