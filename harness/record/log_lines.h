// Metrics from the lines that trainers print.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/base/files.h"
#include "harness/base/regex.h"
#include "harness/record/metrics.h"

namespace fp8check {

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
  bool is_cut = false;
};

// The line that stands for the middle of a very long log: see BoundedLog.
bool marks_a_cut(std::string_view line);
constexpr const char* kCutLogNote = "the middle of a long log was not kept, and so was not read";

void read_log(const Path& path, const LineParser& parse, MetricLog& log);

}  // namespace fp8check
