// Metrics from the lines that trainers print.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "harness/base/error.h"
#include "harness/base/files.h"
#include "harness/record/log_formats.h"

namespace fp8check {

constexpr size_t kLongestLogLine = size_t{64} << 10U;  // the rest of one is not read

// Cut to that length, and without colour codes or the no-break spaces of a web page.
std::string plain_line(std::string_view line);

using LineParser = std::function<std::optional<LoggedStep>(std::string_view line)>;

struct MetricLog {
  // A second value at a step is a conflict, unless it is the same.
  void add(const std::string& name, int step, const Reading& reading, const Location& where);
  // Where there is no `loss`, takes `train/loss` or the like for it, and so for `grad_norm`.
  void find_usual_names();

  Metrics metrics;
  // For a metric that has two different values at one step, the first such place.
  std::map<std::string, Problem> conflicts;
  std::set<int> skipped;    // by loss scaling
  bool is_counted = false;  // its lines name no steps
};

// How lines that name no step get theirs.
struct Counting {
  int first_step = 1;
  int every = 1;
};

// Adds the lines of one file or one process to a log, in their order.
class LogReader {
 public:
  LogReader(const Path& path, LineParser parse, MetricLog& log, Counting counting = {})
      : file_(display_path(path)), parse_(std::move(parse)), log_(log), counting_(counting) {}

  void read(std::string_view line, int number);

 private:
  std::string file_;
  LineParser parse_;
  MetricLog& log_;
  Counting counting_;
  std::optional<int> step_;
};

// Once all is read: finds the steps that loss scaling skipped, and drops their gradient norms where
// those are not finite.
void find_skipped_steps(MetricLog& log);

MetricLog read_log(std::string_view text, const Path& path, const LineParser& parse);

}  // namespace fp8check
