// A command line of pretrain_gpt.py, shrunk to a tiny model on mock data and the fewest ranks that
// keep each of its parallel axes. It is stated in the keys of the manifest `megatron-lm`.
#pragma once

#include "harness/import/flag_rules.h"

namespace fp8check {

struct SmallMegatron {
  KeyValues config;  // what does not depend on the layout
  KeyValues layout;
  TranslatedFlags flags;

  // The fields of a manifest that extends `megatron-lm`.
  std::string manifest(KeyValues variables, const Strings& refusals, std::string_view indent) const;
};

// `ranks` is the size of the original run.
SmallMegatron shrink_megatron(const std::vector<Flag>& flags, int64_t ranks, const Path& home);

}  // namespace fp8check
