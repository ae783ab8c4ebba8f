// What a check is given, and what it answers. A check is one function, and one row in judge.cpp.
#pragma once

#include <string>

#include "harness/checks/findings.h"
#include "harness/checks/judge.h"

namespace fp8check {

struct Inquiry {
  const RunSpec& spec;
  const RunOutcome& outcome;
  const Record& record;
  const Relatives& relatives;  // empty for the checks that need no other run
  Findings& findings;          // any finding fails the check
  Verdict& verdict;            // for evidence and notes
};

// What stands if there were no findings.
struct Answer {
  enum class Kind {
    kHolds,
    kNotImplied,  // the requested config implies no evidence
    kNoEvidence,  // there was none; this fails a check that the manifest requires
  };

  Kind kind = Kind::kHolds;
  std::string basis;
  std::string note;

  static Answer not_implied(std::string why) { return {Kind::kNotImplied, "", std::move(why)}; }
  static Answer no_evidence(std::string why) { return {Kind::kNoEvidence, "", std::move(why)}; }
};

Answer check_completed(const Inquiry& inquiry);
Answer check_features(const Inquiry& inquiry);
Answer check_replicas(const Inquiry& inquiry);
Answer check_quantization(const Inquiry& inquiry);
Answer check_update(const Inquiry& inquiry);
Answer check_baseline(const Inquiry& inquiry);
Answer check_twin(const Inquiry& inquiry);
Answer check_golden(const Inquiry& inquiry);

}  // namespace fp8check
