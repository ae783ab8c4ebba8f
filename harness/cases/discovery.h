// Finding case files and manifests. `home` holds the shipped cases/ and runners/.
#pragma once

#include <vector>

#include "harness/cases/yaml.h"

namespace fp8check {

bool is_manifest(const Node& root);

// The case files below a folder, sorted.
std::vector<Path> case_files_under(const Path& folder);

// The manifest that `trainer: <name or path>` means.
Path find_manifest(const Node& trainer, const Path& case_file, const Path& home);

// The file whose ids start with `stem`, which may have a folder in front. `given` is searched
// first.
Path find_case_file(const std::string& stem, const std::vector<Path>& given, const Path& home);

}  // namespace fp8check
