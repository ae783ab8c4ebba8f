#include "harness/record/log_formats.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/base/text.h"

namespace fp8check {
namespace {

Strings words_of(std::string_view text) {
  std::string spaced(text);
  std::replace(spaced.begin(), spaced.end(), '\t', ' ');
  Strings words = split(spaced, ' ');
  std::erase(words, "");
  return words;
}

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
    logged.values["loss"] = {NAN};
  } else if (count(kSkippedCount) > 0) {
    // The mean over no step at all is printed as 0.
    if (count("loss") == 0) logged.values.erase("loss");
  } else if (logged.values.contains("loss_scale")) {
    // Megatron leaves out a loss that is NaN or negative. The loss scale comes after its place.
    logged.values.try_emplace("loss", Reading{NAN});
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

// Each "NAME: VALUE" or "NAME=VALUE" whose value is a number, with or without quotes.
std::map<std::string, std::string> named_numbers(std::string_view line, char sign) {
  std::string text(line);
  std::ranges::replace_if(
      text, [](char c) { return is_in(c, std::string_view(",|[]{}")); }, ' ');
  std::erase_if(text, [](char c) { return c == '\'' || c == '"'; });
  replace_all(text, std::string(1, sign), std::string{' ', sign, ' '});
  const Strings words = words_of(text);
  std::map<std::string, std::string> found;
  for (size_t i = 1; i + 1 < words.size(); ++i) {
    if (words[i][0] == sign && parse_real(words[i + 1])) found[words[i - 1]] = words[i + 1];
  }
  return found;
}

// For a number that was printed with so many significant digits, whatever zeros follow them.
Reading with_significant_digits(Reading reading, int digits) {
  if (!std::isnormal(reading.value)) return reading;
  const double exponent = std::floor(std::log10(std::abs(reading.value)));
  return {reading.value, 0.5 * std::pow(10.0, exponent + 1 - digits)};
}

// "steps: 1 loss: 11.0000 iter time (s): 1.000 samples/sec: 8.000"
std::optional<LoggedStep> parse_deepspeed_line(std::string_view line) {
  const size_t end = line.find("iter time (s):");
  if (end == line.npos) return std::nullopt;
  std::map<std::string, std::string> fields = named_numbers(line.substr(0, end), ':');
  LoggedStep logged{parse_step(fields["steps"])};
  if (!logged.step || !fields.contains("loss")) return std::nullopt;
  fields.erase("steps");
  for (const auto& [name, text] : fields)
    logged.values[metric_name(name)] = parse_reading(text).value_or(Reading{});
  return logged;
}

// NeMo 2: "Training epoch 0, iteration 0/3 | global_step: 0 | reduced_train_loss: 11.02"
// NeMo 1: "Epoch 0: 25%|#| 1/4 [00:01<00:01, reduced_train_loss=11.00, global_step=0.000]"
std::optional<LoggedStep> parse_nemo_line(std::string_view line) {
  const bool is_bar = line.find("reduced_train_loss=") != line.npos;
  if (!is_bar && line.find("reduced_train_loss:") == line.npos) return std::nullopt;
  std::map<std::string, std::string> fields = named_numbers(line, is_bar ? '=' : ':');
  // From 1e+3 on, the bar no longer shows every digit of the step.
  const std::optional<int> step = parse_step(fields["global_step"]);
  if (!step) return std::nullopt;
  fields.erase("global_step");
  LoggedStep logged{*step + 1};
  for (const auto& [name, text] : fields) {
    logged.values[metric_name(name)] =
        with_significant_digits(parse_reading(text).value_or(Reading{}), is_bar ? 3 : 4);
  }
  return logged;
}

// "{'loss': 11.0, 'grad_norm': 3.1, 'learning_rate': 0.0001, 'epoch': 0.25}". Version 4 rounds the
// loss to four decimals; version 5 quotes each number, with four significant digits.
std::optional<LoggedStep> parse_transformers_line(std::string_view line) {
  const size_t start = line.find("{'loss': ");
  if (start == line.npos) return std::nullopt;
  const bool is_quoted = line.find("{'loss': '") == start;
  LoggedStep logged{.is_counted = true};
  for (const auto& [name, text] : named_numbers(line.substr(start), ':')) {
    const Reading reading = parse_reading(text).value_or(Reading{});
    logged.values[metric_name(name)] =
        is_quoted ? with_significant_digits(reading, 4)
                  : Reading{reading.value, std::min(reading.resolution, 0.5e-4)};
  }
  return logged;
}

// `compare` takes the first that fits, and NeMo's lines would pass for Megatron's.
constexpr std::array kLogFormats{
    LogFormat{"nemo", "NeMo log", parse_nemo_line},
    LogFormat{"megatron", kMegatronLog, parse_megatron_line},
    LogFormat{"deepspeed", "DeepSpeed log", parse_deepspeed_line},
    LogFormat{"torchtitan", "torchtitan log", parse_torchtitan_line},
    LogFormat{"transformers", "Transformers log", parse_transformers_line},
};

}  // namespace

std::span<const LogFormat> log_formats() {
  return kLogFormats;
}

std::optional<LoggedStep> parse_with_patterns(std::span<const Regex> patterns,
                                              std::string_view line) {
  const bool names_steps = std::ranges::any_of(
      patterns, [](const Regex& pattern) { return is_in("step", pattern.group_names()); });
  std::optional<LoggedStep> logged;
  for (const Regex& pattern : patterns) {
    const std::optional<Regex::Groups> groups = pattern.search(line);
    if (!groups) continue;
    if (!logged) logged.emplace().is_counted = !names_steps && &pattern == patterns.data();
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

std::optional<int> parse_step(std::string_view text) {
  std::string digits(trim(text));
  const size_t point = digits.find('.');
  if (point != digits.npos && digits.find_first_not_of('0', point + 1) == digits.npos)
    digits.resize(point);
  std::erase(digits, ',');
  const std::optional<int64_t> step = parse_integer(digits);
  if (!step || *step < 0 || *step > kLastForeignStep) return std::nullopt;
  return static_cast<int>(*step);
}

}  // namespace fp8check
