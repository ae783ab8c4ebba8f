#pragma once

#include <memory>
#include <ostream>
#include <string>

#include "harness/report/results.h"

namespace fp8check {

// Told of a run as it goes. Calls never overlap. This base class shows nothing.
class Progress {
 public:
  virtual ~Progress() = default;
  // `runs` counts launches: the cases that can run here, and their support.
  virtual void begin(const Results& /*results*/, size_t /*runs*/) {}
  virtual void measuring_noise(size_t /*further_runs*/) {}
  virtual void run_started(const std::string& /*id*/) {}
  virtual void run_finished(const std::string& /*id*/, double /*seconds*/) {}
  virtual void case_judged(const CaseResult& /*result*/) {}
  virtual void notice(const std::string& /*text*/) {}  // a retry, a wait for a GPU
  virtual void tick() {}                               // a few times a second
  virtual void end() {}
};

// A live status line where stdout is a terminal; plain lines otherwise.
std::unique_ptr<Progress> terminal_progress(std::ostream& out, const Environment& environment);

}  // namespace fp8check
