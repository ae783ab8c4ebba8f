// One resolved configuration of a case file.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/cases/case_file.h"

namespace fp8check {

struct Case {
  std::shared_ptr<const CaseFile> file;
  std::string id;
  Settings settings;  // what the id names: every axis in the file's order, then other keys, sorted
  Config config;      // everything, the names of presets included
  int ranks = 1;      // of the widest phase; 0 in an invalid case
  Location where;

  // Set if the manifest calls this combination impossible.
  std::optional<Problem> invalid;
  const InvalidRule* broken_rule = nullptr;

  // This case with some keys changed. It may be invalid.
  Case with(const Settings& changes) const;
  // Throws its `invalid` as an InputError.
  void require_valid() const;
};

// Axes that `settings` leaves out take their plain value. Of two settings of one key the later
// wins.
Case make_case(std::shared_ptr<const CaseFile> file, const Settings& settings);

// The two halves of make_case: the config, and the launches that it takes.
Config config_with(const CaseFile& file, const Settings& settings);

struct PhaseConfig {
  const Phase* phase = nullptr;  // null for the plain launch
  Config config;
};
// Empty where no phase applies.
std::vector<PhaseConfig> declared_phases(const CaseFile& file, const Config& config);

int ranks_of(const CaseFile& file, const Config& config);
// The names that ranks_of reads.
std::set<std::string> rank_sources(const Manifest& manifest);

// Whether `rule` holds for a config, in which it may also use `ranks`.
bool holds_with_ranks(const Expression& rule, const CaseFile& file, const Config& config);

}  // namespace fp8check
