#include "harness/record/log_lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/base/text.h"
#include "harness/record/mapped_file.h"

namespace fp8check {
namespace {

constexpr const char* kSkippedCount = "number_of_skipped_iterations";
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

std::optional<int> parse_step(std::string_view text) {
  std::string digits(trim(text));
  std::erase(digits, ',');
  const std::optional<int64_t> step = parse_integer(digits);
  if (!step || *step < 0 || *step > kLastForeignStep) return std::nullopt;
  return static_cast<int>(*step);
}

// A log that was copied from a web page has no-break spaces.
std::string plain_line(std::string_view line) {
  line = line.substr(0, kLongestLogLine);
  std::string text = line.find('\x1b') == line.npos ? std::string(line) : printable(line);
  replace_all(text, "\u00A0", " ");
  return text;
}

Strings words_of(std::string_view text) {
  std::string spaced(text);
  std::replace(spaced.begin(), spaced.end(), '\t', ' ');
  Strings words = split(spaced, ' ');
  std::erase(words, "");
  return words;
}

}  // namespace

// "iteration   26/  100 | consumed samples: 208 | lm loss: 6.246640E+00 | grad norm: 2.164 |"
std::optional<LoggedStep> parse_megatron_line(std::string_view line) {
  constexpr std::string_view kWord = "iteration ";
  const size_t word = line.find(kWord);
  if (word == line.npos) return std::nullopt;
  const Strings fields = split(line.substr(word + kWord.size()), '|');
  const Strings progress = split(fields[0], '/');
  if (fields.size() < 2 || progress.size() != 2 || !parse_step(progress[1])) return std::nullopt;
  LoggedStep logged{parse_step(progress[0])};
  if (!logged.step) return std::nullopt;
  // What follows the last bar may be cut short, or come from another rank.
  for (size_t i = 1; i + 1 < fields.size(); ++i) {
    const size_t colon = fields[i].rfind(':');
    if (colon == std::string::npos) continue;
    if (const auto reading = parse_reading(std::string_view(fields[i]).substr(colon + 1))) {
      logged.values[metric_name(fields[i].substr(0, colon))] = *reading;
    }
  }
  const auto count = [&](const char* name) {
    return logged.values.contains(name) ? logged.values.at(name).value : 0;
  };
  if (count("number_of_nan_iterations") > 0) {
    logged.values["loss"] = {kNotANumber};
  } else if (count(kSkippedCount) > 0) {
    // The mean over no step at all is printed as 0.
    if (count("loss") == 0) logged.values.erase("loss");
  } else if (logged.values.contains("loss_scale")) {
    // Megatron leaves out a loss that is NaN or negative. The loss scale comes after its place.
    logged.values.try_emplace("loss", Reading{kNotANumber});
  }
  return logged;
}

// "step:  1  loss:  8.0277  grad_norm:  1.4604  memory: 1.2GiB(1.5%)  tps: 1,234"
std::optional<LoggedStep> parse_torchtitan_line(std::string_view line) {
  const size_t word = line.find("step:");
  if (word == line.npos || trim(line.substr(0, word)).ends_with("validate")) return std::nullopt;
  const Strings fields = split(line.substr(word), ':');
  LoggedStep logged;
  std::string name = "step";
  for (size_t i = 1; i < fields.size(); ++i) {
    Strings words = words_of(fields[i]);
    if (words.empty()) break;
    std::erase(words[0], ',');
    if (i == 1) {
      logged.step = parse_step(words[0]);
    } else if (const auto reading = parse_reading(words[0])) {
      logged.values[metric_name(name)] = *reading;
    }
    name = words.back();
  }
  const auto loss = logged.values.find("loss");
  if (!logged.step || loss == logged.values.end()) return std::nullopt;
  // Pipeline stages without the loss print -1, or a sum of those.
  if (const double value = loss->second.value;
      std::isfinite(value) && value < 0 && value == std::floor(value)) {
    logged.values.erase(loss);
  }
  return logged;
}

std::optional<LoggedStep> parse_with_patterns(std::span<const Regex> patterns,
                                              std::string_view line) {
  std::optional<LoggedStep> logged;
  for (const Regex& pattern : patterns) {
    const std::optional<Regex::Groups> groups = pattern.search(line);
    if (!groups) continue;
    if (!logged) logged.emplace();
    for (const auto& [name, text] : *groups) {
      if (name == "step") {
        logged->step = parse_step(text);
        if (!logged->step) return std::nullopt;
      } else if (name == "skipped") {
        const Strings denials{"", "0", "0.0", "false", "no"};
        if (!is_in(lower(trim(text)), denials)) logged->values[name] = {1};
      } else if (const auto reading = parse_reading(text)) {
        logged->values[metric_name(name)] = *reading;
      }
    }
  }
  return logged;
}

void LogReader::read(std::string_view line, int number) {
  const std::optional<LoggedStep> logged = parse_(plain_line(line));
  if (logged && logged->step) step_ = logged->step;
  if (!logged || !step_) return;
  for (const auto& [name, reading] : logged->values) {
    const double first = log_.metrics[name].emplace(*step_, reading).first->second.value;
    if (same_number(first, reading.value) || log_.conflicts.contains(name)) continue;
    log_.conflicts[name] = {
        {file_, number},
        fmt::format("step {} has two values of {}: {} and {}", *step_, name, first, reading.value),
        "read one run, and only the lines with values for the whole batch"};
  }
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
      losses.try_emplace(step, Reading{kNotANumber});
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

void read_log(const Path& path, const LineParser& parse, MetricLog& log) {
  LogReader reader(path, parse, log);
  for_each_line_of(path, [&](std::string_view line, int number) { reader.read(line, number); });
  find_skipped_steps(log);
}

}  // namespace fp8check
