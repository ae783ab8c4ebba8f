// The configurations next to a case: simpler ones, and those that differ in one key.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "harness/plan/case.h"

namespace fp8check {

// The keys that shrinking may change. Those that set the number of ranks come first.
Strings option_keys(const Case& subject);
Strings size_keys(const Case& subject);

// Values of `key` that are simpler or smaller than the case's own, the simplest first.
std::vector<Json> simpler_values(const Case& subject, const std::string& key);
// The other values that the file or the manifest knows for it.
std::vector<Json> other_values(const Case& subject, const std::string& key);
bool sets_ranks(const CaseFile& file, const std::string& key);
// Whether the file's axes or presets give `key` several values.
bool is_varied(const CaseFile& file, const std::string& key);

// The case with a new value. Where that is invalid, keys that the broken rule names are simplified
// too, as `sp` must be when `tp` falls to 1. Absent if no such case is valid.
std::optional<Case> moved(const Case& subject, const std::string& key, const Json& value);

// The same, but other keys only make room: four stages need more layers than two, and an option
// may need another to be on.
std::optional<Case> moved_with_room(const Case& subject, const std::string& key, const Json& value);

// The case with all of these values, and the room that they need. Absent if they do not go
// together.
std::optional<Case> moved_together(const Case& subject, const Settings& changes);

// `changes` in packs that go together, about as many as each has changes. No two of one `earlier`
// pack meet again.
std::vector<Settings> packed(const Case& subject, const Settings& changes,
                             const std::vector<Settings>& earlier);

// The case with the ranks of `key` on another parallel axis, by each axis that has none so far.
std::map<std::string, Case> with_ranks_elsewhere(const Case& subject, const std::string& key);

// The same configuration under its shortest id: from the presets that leave the least to override.
Case with_shortest_id(const Case& subject);

}  // namespace fp8check
