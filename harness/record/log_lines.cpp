#include "harness/record/log_lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/record/mapped_file.h"

namespace fp8check {

std::string plain_line(std::string_view line) {
  line = line.substr(0, kLongestLogLine);
  std::string text = line.find('\x1b') == line.npos ? std::string(line) : printable(line);
  replace_all(text, "\u00A0", " ");
  return text;
}

void MetricLog::add(const std::string& name, int step, const Reading& reading,
                    const Location& where) {
  const double first = metrics[name].emplace(step, reading).first->second.value;
  if (same_number(first, reading.value) || conflicts.contains(name)) return;
  conflicts[name] = {
      where,
      fmt::format("step {} has two values of {}: {} and {}", step, name, first, reading.value),
      "read one run, and only the lines with values for the whole batch"};
}

void MetricLog::find_usual_names() {
  const std::map<std::string, Strings> others{
      {"loss",
       {"train/loss", "train_loss_step", "train/loss_step", "loss_step", "train_loss",
        "training_loss", "loss/train"}},
      {"grad_norm", {"train/grad_norm", "train_grad_norm"}}};
  for (const auto& [usual, names] : others) {
    for (const std::string& name : names) {
      if (metrics.contains(usual) || !metrics.contains(name)) continue;
      metrics[usual] = metrics.at(name);
      if (conflicts.contains(name)) conflicts[usual] = conflicts.at(name);
    }
  }
}

void LogReader::read(std::string_view line, int number) {
  const std::optional<LoggedStep> logged = parse_(plain_line(line));
  if (!logged) return;
  if (logged->step) step_ = logged->step;
  if (logged->is_counted) {
    const int64_t last = step_.value_or(counting_.first_step - 1);
    step_ = std::min<int64_t>((last / counting_.every + 1) * counting_.every, kLastForeignStep);
    log_.is_counted = true;
  }
  if (!step_) return;
  for (const auto& [name, reading] : logged->values)
    log_.add(name, *step_, reading, {file_, number});
}

void find_skipped_steps(MetricLog& log) {
  Readings& losses = log.metrics["loss"];
  Readings& norms = log.metrics["grad_norm"];
  const auto overflowed = [&](int step) {
    return norms.contains(step) && !std::isfinite(norms.at(step).value);
  };
  const auto excuse = [&](int step) {
    if (overflowed(step)) norms.erase(step);
  };
  // Each of Megatron's lines counts the skipped steps since the line before it.
  const Readings& counts = log.metrics[kSkippedCount];
  for (auto line = counts.begin(); line != counts.end(); ++line) {
    const auto& [step, count] = *line;
    if (count.value == 0) continue;
    excuse(step);
    const auto next = std::next(line);
    // A first line may follow a resume, or stand for the first step alone.
    const int steps = line != counts.begin() ? step - std::prev(line)->first
                      : next == counts.end() || count.value == 1
                          ? 1
                          : std::min(step, next->first - step);
    if (count.value >= steps) {
      log.skipped.insert(step);
    } else {
      losses.try_emplace(step, Reading{NAN});
    }
  }
  for (const auto& [step, scale] : log.metrics["loss_scale"]) {
    if (counts.empty() && scale.value > 1 && (overflowed(step) || !losses.contains(step)))
      log.skipped.insert(step);
  }
  for (const auto& [step, flag] : log.metrics["skipped"]) {
    if (flag.value != 0) log.skipped.insert(step);
  }
  log.metrics.erase("skipped");
  std::ranges::for_each(log.skipped, excuse);
  std::erase_if(log.metrics, [](const auto& metric) { return metric.second.empty(); });
}

MetricLog read_log(std::string_view text, const Path& path, const LineParser& parse) {
  MetricLog log;
  LogReader reader(path, parse, log);
  for_each_line(text, [&](std::string_view line, int number) { reader.read(line, number); });
  find_skipped_steps(log);
  return log;
}

}  // namespace fp8check
