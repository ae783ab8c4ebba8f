// A manifest's `extends`, by which it states only how it differs from another.
#pragma once

#include "harness/cases/yaml.h"

namespace fp8check {

// `manifest`, which stands in the file `path`, with what it inherits and without its `extends`.
Node with_inherited(Node manifest, const Path& path, const Path& home);

}  // namespace fp8check
