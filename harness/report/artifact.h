// The files that results name. Results may come from anywhere, so they reach only their own folder.
#pragma once

#include <optional>
#include <string>

#include "harness/report/results.h"

namespace fp8check {

// The plain file `relative`, unless it is absent or, by `..` or a link, outside `folder`.
std::optional<Path> file_inside(const Path& folder, const Path& relative);

Strings logs_of(const CaseResult& result);

// The folder of the results at `path`, which is results.json or that folder.
Path results_folder(const Path& path);

// `path` if it is a results file or holds one; otherwise the folders below it that do, as
// downloading several artifacts leaves them. InputError if there is none.
std::vector<Path> find_results(const Path& path);

}  // namespace fp8check
