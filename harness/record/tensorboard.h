// Scalars from TensorBoard's event files.
#pragma once

#include <string_view>
#include <vector>

#include "harness/base/error.h"
#include "harness/base/files.h"
#include "harness/record/metrics.h"

namespace fp8check {

// Whether the bytes begin with a record's length and its checksum.
bool is_event_file(std::string_view bytes);
// A later value of a step replaces an earlier one, as after a resume. A last record that was cut
// short is left out; any other damage is an InputError at `where`.
void parse_events(std::string_view bytes, const Location& where, Metrics& metrics);
// For an event file in which bytes were replaced.
std::string with_new_checksums(std::string bytes);

// `path` if it is a file, or else the event files below it, oldest first.
std::vector<Path> event_files(const Path& path);
[[noreturn]] void refuse_no_events(const Path& path);
Metrics read_tensorboard(const Path& path);

}  // namespace fp8check
