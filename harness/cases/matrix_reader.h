#pragma once

#include "harness/cases/case_file.h"

namespace fp8check {

// One entry of `matrix`. Preset files are relative to `folder`.
Axis read_axis(const Node& entry, const KeyTable& keys, const Path& folder);

// A mapping of config keys, with every problem reported at once.
Settings read_settings(const Node& mapping, const KeyTable& keys);

}  // namespace fp8check
