// What the checks found.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/base/json.h"

namespace fp8check {

struct Failure {
  std::string check;
  std::optional<int> step;
  std::string tensor;
  std::string role;
  std::optional<int> rank;
  std::string message;    // may have several lines; the first stands alone
  std::string signature;  // of a crash: exception and innermost frame, equal for equal crashes
  std::string log_tail;   // of the rank that failed first
  // Set where no option of the case is the cause: "machine" or "fp8check" for a limit of theirs,
  // and "exit" for an abort after every step, which leaves the output whole.
  std::string outside;
};

enum class Status { kPass, kFail, kNotApplicable };

struct CheckResult {
  std::string check;
  Status status = Status::kNotApplicable;
  std::string basis;              // "bitwise", "tolerance" or "band only"; empty where none applies
  std::string note;               // how closely it compared, or why it is n/a
  std::vector<Failure> failures;  // by step, then by data flow: the cause comes first
  std::string compared;           // "loss at 4 steps; 120 tensors"
  std::vector<std::string> not_compared;  // what it left out, each as "what: why"
};

struct Verdict {
  std::vector<CheckResult> checks;
  // The id of a baseline or twin that itself failed, so that this run could not be compared with
  // it.
  std::string blocked_by;
  // Why the trainer itself said that it cannot run this case. `completed` has then failed.
  std::string unsupported;
  // A comparison passed the usual noise, and is to be repeated once the noise has been measured.
  bool wants_noise = false;
  // It failed only by gains that may be chance, and is to be repeated with other draws of the
  // noise.
  bool wants_redraws = false;
  std::vector<std::string> notes;     // such as "mxfp8 GEMMs were emulated"
  Json environment = Json::object();  // versions, as the trainer recorded them
  Json evidence = Json::object();     // curves, divergence map and byte picture, for the page

  bool passed() const {
    for (const CheckResult& result : checks) {
      if (result.status == Status::kFail) return false;
    }
    return true;
  }
};

}  // namespace fp8check
