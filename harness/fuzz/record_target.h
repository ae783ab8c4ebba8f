// The target `record`: a case and its baseline, from their lines through every check.
//
// The input's first line holds the manifest's part, as JSON. Then come rank 0's lines. A line
// "#rank", "#phase" or "#baseline" begins the next of those. Tensors lie in one fixed file, "t".
#pragma once

#include <string_view>

#include "harness/base/files.h"

namespace fp8check {

// With FP8CHECK_FUZZ_VERDICTS set, it prints each check's result: that shows what a seed reaches.
void fuzz_record(std::string_view input, const Path& folder);

}  // namespace fp8check
