#pragma once

namespace fp8check {

// pytest's.
enum ExitCode {
  kExitPassed = 0,
  kExitFailed = 1,
  kExitInterrupted = 2,
  kExitInternalError = 3,
  kExitBadInput = 4,
  kExitNothingRan = 5,
};

}  // namespace fp8check
