// The content of results.json, which feeds every report.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/environment.h"
#include "harness/base/exit_code.h"
#include "harness/base/text.h"
#include "harness/cases/config.h"
#include "harness/checks/verdict.h"

namespace fp8check {

enum class Outcome { kPass, kFail, kUnsupported, kXfail, kXpass, kNotRun };

struct PhaseResult {
  std::string name;
  Strings command;
  Strings logs;  // relative to the results' folder
};

struct CaseResult {
  std::string id;
  std::string file;  // the case file, relative to the working folder where it lies below it
  int line = 0;      // of its matrix, or of its `include` row
  std::string tier;
  std::string trainer;
  Config config = Config::object();
  Strings axes;  // the keys that the id names; all are in `config`, presets too
  int ranks = 1;
  std::string device;
  std::string transport;
  Variables labels;

  Outcome outcome = Outcome::kNotRun;
  std::string reason;  // for unsupported, xfail, xpass and not-run
  Verdict verdict;
  std::string baseline;  // its id; empty where the case is its own
  // By check, the keys in which the case differs from the run that it is compared with. An empty
  // list says that the trainer could not tell the two apart.
  std::map<std::string, Strings> compared_keys;
  Variables keys_left_out;            // that nothing compares in this case, with the reason
  bool has_baseline_or_twin = false;  // also where it cannot run here
  std::string reproduce;              // a shell command
  std::string folder;                 // relative to the results' folder
  std::vector<PhaseResult> phases;
  Strings retries;
  double seconds = 0;
  std::string golden;  // its path below the golden folder, if this run left it in `candidates/`
  std::string golden_folder;
  size_t part = 0;  // in merged results: which of `Results::parts` ran it
};

// What a case file asks to have compared.
struct FileResult {
  bool is_crash_test = false;
  Variables varied_keys;  // each with the reason to give if no case compares it
  bool compared_in_other_shards = false;
};

struct Shard {
  int index = 1;  // from 1
  int count = 1;
  std::string selection;  // a digest of all shards' ids: equal in shards that belong together
};

struct Results {
  bool complete = false;
  bool interrupted = false;
  bool strict = false;
  Shard shard;
  Variables labels;
  // Version, commit, arguments, machine and allow-listed variables: see describe_origin().
  Json origin = Json::object();
  int64_t invalid_rows = 0;
  double seconds = 0;
  std::map<std::string, FileResult> files;  // by CaseResult::file
  std::vector<CaseResult> cases;            // the selection, in order; `not-run` until judged
  std::vector<CaseResult> support;          // baselines, twins and noise runs outside the selection

  // Only in merged results.
  std::vector<Json> parts;  // the origin of each run that was merged
  Strings missing;          // such as "shard 2 of 3"; any of these fails the run
  Strings allowed_missing;  // the same, under --allow-missing

  const Json& origin_of(const CaseResult& result) const {
    return result.part < parts.size() ? parts[result.part] : origin;
  }
  size_t count(Outcome outcome) const;
};

inline constexpr int kResultsVersion = 1;

// As results.json spells them: "not-run", "n/a".
std::string_view outcome_name(Outcome outcome);
std::string_view status_name(Status status);
std::optional<Outcome> outcome_named(std::string_view name);
std::optional<Status> status_named(std::string_view name);

// Whether a case with this outcome keeps the run from passing.
bool fails_run(Outcome outcome, bool strict);

// Atomic. Adds the `groups` that blame finds, what was compared, and the curves of the cases that
// passed, once the run is complete or interrupted.
void write_results(const Results& results, const Path& folder);
// `path` is results.json or its folder.
Results read_results(const Path& path);

ExitCode exit_code(const Results& results);

}  // namespace fp8check
