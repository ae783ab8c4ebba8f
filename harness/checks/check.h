// What a check is given, and what it answers. A check is one function, and one row in table.cpp.
#pragma once

#include <span>
#include <string>

#include "harness/checks/findings.h"
#include "harness/checks/judge.h"

namespace fp8check {

struct CheckInput {
  const RunSpec& spec;
  const RunOutcome& outcome;
  const Record& record;
  const ReferenceRuns& references;  // empty for the checks that need no other run
  Findings& findings;               // any finding fails the check
  Verdict& verdict;                 // for evidence and notes
};

// What stands if there were no findings.
struct CheckSummary {
  enum class Kind {
    kHolds,
    kNotImplied,  // the requested config implies no evidence
    kNoEvidence,  // there was none; this fails a check that the manifest requires
  };

  Kind kind = Kind::kHolds;
  std::string basis;
  // As in CheckResult.
  std::string note;
  std::string compared;
  Strings not_compared;

  static CheckSummary not_implied(std::string why) {
    return {Kind::kNotImplied, "", std::move(why)};
  }
  static CheckSummary no_evidence(std::string why) {
    return {Kind::kNoEvidence, "", std::move(why)};
  }
};

using CheckFunction = CheckSummary(const CheckInput&);

struct CheckRow {
  const char* name;
  CheckFunction* run;
  CheckTraits traits;
};

std::span<const CheckRow> check_table();

}  // namespace fp8check
