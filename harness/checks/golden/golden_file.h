// A golden, its file, and the file's name. docs/goldens.md describes the format.
#pragma once

#include <optional>
#include <string>

#include "harness/checks/compare/limits.h"
#include "harness/checks/compare/summary.h"
#include "harness/checks/judge.h"

namespace fp8check {

constexpr int kGoldenVersion = 2;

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
  // The case files that use it. Each has the id of a case, where only one outside its matrix does.
  std::map<std::string, std::string> used_by;
  int version = kGoldenVersion;  // of the file that it was read from

  // With no run yet.
  static Golden for_spec(const RunSpec& spec);
  // Below the golden folder. `platform` counts only in `native`.
  Path path(const std::string& platform) const;
};

Json golden_to_json(const Golden& golden);
// As it is stored: one line for each field, metric and tensor.
std::string golden_text(const Golden& golden);
bool is_golden_json(const Json& json);
// Whether a file holds a golden that we can read.
bool is_golden_file(const Path& path);
// InputError at `where` for anything but a whole golden of a version that we know.
Golden golden_from_json(const Json& json, const Location& where);
Golden read_golden(const Path& path);

Path golden_subfolder(std::string trainer);
// Where the golden with this path() lies in `folder`, or would be put.
Path golden_place(const Path& folder, const Path& relative);
// The stored goldens, of any platform, that belong to this case.
std::vector<Path> goldens_of(const RunSpec& spec, const RunSpec& baseline);

// "cpu", or the GPU's model, such as "h100".
std::string platform_of(const std::string& device, const std::string& hardware);
// What must match for a `native` run to repeat bit for bit.
Json fingerprint_of(const RunSpec& spec, const RunOutcome& outcome, const Json& environment);
// The libraries' part of a fingerprint, or of a record's environment.
Json versions_in(const Json& fields);
// "torch 2.10.0 -> 2.11.0" for each field that differs.
Strings changed_fields(const Json& before, const Json& after);

}  // namespace fp8check
