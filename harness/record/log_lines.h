// Metrics from the lines that trainers print.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "harness/base/files.h"
#include "harness/base/regex.h"
#include "harness/record/metrics.h"

namespace fp8check {

constexpr size_t kLongestLogLine = size_t{64} << 10U;  // the rest of one is not read

struct LoggedStep {
  std::optional<int> step;  // absent where the line belongs to the last step that was named
  std::map<std::string, Reading> values;
};

// Lines come without colour codes. Each gives nothing for a line that reports no training step.
using LineParser = std::function<std::optional<LoggedStep>(std::string_view line)>;
std::optional<LoggedStep> parse_megatron_line(std::string_view line);
std::optional<LoggedStep> parse_torchtitan_line(std::string_view line);
std::optional<LoggedStep> parse_with_patterns(std::span<const Regex> patterns,
                                              std::string_view line);

struct MetricLog {
  Metrics metrics;
  // For a metric that has two different values at one step, the first such place.
  std::map<std::string, Problem> conflicts;
  std::set<int> skipped;  // by loss scaling
};

// Adds the lines of one file or one process to a log, in their order.
class LogReader {
 public:
  LogReader(const Path& path, LineParser parse, MetricLog& log)
      : file_(display_path(path)), parse_(std::move(parse)), log_(log) {}

  void read(std::string_view line, int number);

 private:
  std::string file_;
  LineParser parse_;
  MetricLog& log_;
  std::optional<int> step_;
};

// Once all is read: finds the steps that loss scaling skipped, and drops their gradient norms where
// those are not finite.
void find_skipped_steps(MetricLog& log);

void read_log(const Path& path, const LineParser& parse, MetricLog& log);

}  // namespace fp8check
