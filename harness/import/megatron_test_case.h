// One of Megatron-LM's functional tests, as a case file of ours.
#pragma once

#include <map>
#include <string>

#include "harness/base/files.h"
#include "harness/base/text.h"

namespace fp8check {

struct TranslatedTest {
  std::string yaml;
  int steps = 0;
  Strings metrics;  // by our names
  Strings dropped;  // what could not be carried over, and what was assumed
};

// `gpus` is the count that their recipe gives the test, and `environments` holds "dev", "lts" or
// both. InputError for a test that cannot be carried over at all.
TranslatedTest translate_megatron_test(const Path& config, const std::string& name, int gpus,
                                       const Strings& environments);

// The same test on a tiny model and mock data. It is held to its baseline, and has no goldens.
TranslatedTest shrink_megatron_test(const Path& config, int gpus, const Path& home);

}  // namespace fp8check
