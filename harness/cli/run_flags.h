// The flags that `run`, `list` and the other commands that select or run cases share.
#pragma once

#include <optional>

#include "harness/cli/commands.h"
#include "harness/plan/selection.h"
#include "harness/run/run.h"

namespace fp8check {

struct RunFlags {
  Selection selection;
  std::string shard = "1/1";
  std::string durations;
  bool failed = false;

  std::string out;
  std::string golden;
  bool no_golden = false;
  Strings labels;
  int strict = 0;  // 1 or -1 where it is stated
  int jobs = 0;
  int repeat = 1;
  bool cold = false;
  bool resume = false;
  bool no_pinpoint = false;
  bool shrinks = false;
  size_t budget = 0;
  int64_t keep_mib = 256;

  LaunchOptions launch;
  std::string prefix;

  // Which cases: targets, --filter, --tier, --set, --shard, --failed.
  void declare_selection(CLI::App& app);
  void declare_cases(CLI::App& app);  // the first four of those
  // Where and how they run: --device, --transport, --launcher, --jobs, --out, --golden and so on.
  void declare_execution(CLI::App& app);
  // What only a run for its verdict has: --label, --strict, --repeat, --continue.
  void declare_verdict(CLI::App& app);
  void declare_repeat(CLI::App& app);
  void declare_no_golden(CLI::App& app);
  CLI::Option* declare_budget(CLI::App& app, size_t by_default);

  std::optional<Path> out_folder() const;
  Host host(const Environment& environment) const;
  // All but `out`, which an OutFolder gives.
  RunOptions options() const;
};

}  // namespace fp8check
