// The lines in which trainers print their steps. A new form is a function and a row in the table.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "harness/base/regex.h"
#include "harness/record/metrics.h"

namespace fp8check {

// Megatron's count of the steps that loss scaling skipped since its last line.
constexpr const char* kSkippedCount = "number_of_skipped_iterations";
constexpr const char* kMegatronLog = "Megatron log";

struct LoggedStep {
  std::optional<int> step;  // absent where the line belongs to the last step that was named
  std::map<std::string, Reading> values;
  bool is_counted = false;  // no line names its step, and this one stands for the next
};

struct LogFormat {
  const char* reader;  // as a manifest names it
  const char* title;   // as `compare` prints it
  // Lines come without colour codes. Gives nothing for a line that reports no training step.
  std::optional<LoggedStep> (*parse)(std::string_view line);
};

std::span<const LogFormat> log_formats();

// If no pattern has a group `step`, the lines that the first one matches are counted.
std::optional<LoggedStep> parse_with_patterns(std::span<const Regex> patterns,
                                              std::string_view line);

// "1,000", and "1.000" as a progress bar pads it.
std::optional<int> parse_step(std::string_view text);

}  // namespace fp8check
