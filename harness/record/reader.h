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

struct Reader {
  // InputError at `where` for a value that makes no sense.
  Reader(const Json& metrics, const Location& where);

  bool reads_record() const { return kind == "record"; }
  // Bad output is kept as `damage`, and never thrown.
  Record read(const std::vector<PhaseSpec>& specs, const std::vector<PhaseOutcome>& launched) const;

  std::string kind;
  std::string path;
  std::vector<Regex> patterns;
  std::map<std::string, std::string> names;  // ours to theirs
  Strings required;                          // those of ours that the output must hold
  std::string pace = "loss";  // the one that must be there at each step; the others may be sparser
  int every = 1;
  int step_offset = 0;
};

}  // namespace fp8check
