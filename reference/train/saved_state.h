// What a checkpoint holds. Working weights, in bf16 or FP8, are made again from the masters.
#pragma once

#include "model/state.h"
#include "optim/masters.h"

namespace reference {

void save_state(ModelState& model, const BucketLayout& layout, const Masters& masters,
                int64_t step);

// Returns the step after which it was saved.
int64_t load_state(ModelState& model, const BucketLayout& layout, Masters& masters);

}  // namespace reference
