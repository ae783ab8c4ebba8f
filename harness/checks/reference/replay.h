// What the core needs to repeat another trainer's run.
#pragma once

#include <map>
#include <string>

#include "harness/cases/expectations/core_mapping.h"
#include "harness/record/record.h"

namespace fp8check {

// The core's name for each of the record's weights. InputError for one that the mapping lacks.
std::map<std::string, std::string> core_names(const Record& record, const CoreMapping& mapping);

// A safetensors file, all F64: the first weights by the core's names, and for each step S
// `tokens.S`, `labels.S` and perhaps `loss_mask.S`, each [global batch, tokens]. InputError where
// the record lacks some of that.
std::string replay_file(const Record& record, const CoreMapping& mapping);

}  // namespace fp8check
