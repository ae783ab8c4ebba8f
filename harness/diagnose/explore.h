// Runs drawn configurations for a time, and shrinks one failure of each kind.
#pragma once

#include <chrono>
#include <vector>

#include "harness/diagnose/draws.h"
#include "harness/diagnose/experiment.h"

namespace fp8check {

struct Finding {
  Case drawn;
  CaseResult result;
  Case smallest;
  Strings trigger;
  std::vector<CaseResult> alike;  // later draws that failed in the same way
};

struct ExploreLimits {
  std::chrono::steady_clock::time_point deadline;
  int64_t cases = 0;
  size_t experiments = 0;  // for shrinking each finding
};

class Explorer {
 public:
  using Listener = std::function<void(const Explorer&)>;

  Explorer(std::vector<Draws> files, ExploreLimits limits, RunOptions options, const Host& host)
      : files_(std::move(files)), limits_(limits), options_(std::move(options)), host_(host) {}

  // Tells `listener` of each batch. After Ctrl-C, the draws that had ended still count.
  void run(const Listener& listener);

  bool was_interrupted = false;
  int64_t drawn = 0;
  int64_t passed = 0;
  std::map<std::string, int64_t> unsupported;  // by the reason
  std::vector<Finding> findings;

 private:
  bool must_stop() const {
    return was_interrupted || std::chrono::steady_clock::now() >= limits_.deadline;
  }
  std::vector<Case> next_batch();
  void add_batch(const std::vector<Case>& batch, const std::vector<CaseResult>& results);
  void add_failure(const Case& subject, const CaseResult& result);
  void shrink(Finding& finding);

  std::vector<Draws> files_;  // those that still have something new
  ExploreLimits limits_;
  RunOptions options_;
  const Host& host_;
};

// A case file in `folder` that holds only the finding's smallest case. Its name is of its content.
Path write_case_file(const Finding& finding, const Path& folder, const Environment& environment);

}  // namespace fp8check
