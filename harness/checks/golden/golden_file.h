// A golden, its file, and the file's name. docs/goldens.md describes the format.
#pragma once

#include <optional>
#include <string>

#include "harness/checks/compare/limits.h"
#include "harness/checks/compare/summary.h"
#include "harness/checks/judge.h"

namespace fp8check {

constexpr int kGoldenVersion = 1;

struct Golden {
  std::string trainer;
  Config key = Config::object();
  Config config = Config::object();
  bool exact = false;
  Json provenance = Json::object();
  Json environment = Json::object();  // all versions that the trainer recorded
  Json fingerprint = Json::object();  // of a `native` golden
  std::optional<NoiseBand> band;
  RunSummary run;

  // With no run yet.
  static Golden for_spec(const RunSpec& spec);
  // Below the golden folder. `platform` counts only in `native`.
  Path path(const std::string& platform) const;
};

Json golden_to_json(const Golden& golden);
bool is_golden_json(const Json& json);
// InputError at `where` for anything but a whole golden of a version that we know.
Golden golden_from_json(const Json& json, const Location& where);
Golden read_golden(const Path& path);

// "cpu", or the GPU's model, such as "h100".
std::string platform_of(const std::string& device, const std::string& hardware);
// What must match for a `native` run to repeat bit for bit.
Json fingerprint_of(const RunSpec& spec, const RunOutcome& outcome, const Json& environment);
// "torch 2.10.0 -> 2.11.0" for each field that differs.
Strings changed_fields(const Json& before, const Json& after);

}  // namespace fp8check
