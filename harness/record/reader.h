// A manifest's `metrics`: how a run's output becomes a Record.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/launch/outcome.h"
#include "harness/plan/run_spec.h"
#include "harness/record/log_lines.h"
#include "harness/record/record.h"

namespace fp8check {

// What was read of one phase, at the time when it ran.
struct PhaseOutput {
  MetricLog log;
  bool counts_from_zero = false;
  std::string damage;                      // why the reader's files could not be read
  std::map<std::string, int64_t> matches;  // for each feature's pattern, the lines that had it
};

// Gives each phase of a launch its PhaseOutput.
std::unique_ptr<OutputWatcher> watch_output(const RunSpec& spec);

struct Reader {
  // InputError at `where` for a value that makes no sense.
  Reader(const Json& metrics, const Location& where);

  bool reads_record() const { return kind == "record"; }
  Path path_for(const PhaseOutcome& phase) const;
  // Bad output is kept as `damage`, and never thrown. Text from the trainer comes without secrets.
  Record read(const std::vector<PhaseOutcome>& launched) const;

  std::string kind;
  std::string path;
  std::vector<Regex> patterns;
  std::map<std::string, std::string> names;  // ours to theirs
  Strings required;                          // those of ours that the output must hold
  std::string pace = "loss";  // the one that must be there at each step; the others may be sparser
  int every = 1;
  std::optional<int> step_offset;  // if the manifest states one
};

}  // namespace fp8check
