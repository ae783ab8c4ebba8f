#include "harness/import/peer_golden.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/record/fields.h"

namespace fp8check {
namespace {

constexpr double kFiveDecimals = 0.5e-5;
constexpr std::string_view kPeerPage = "docs/readers.md";

[[noreturn]] void refuse_empty(const Location& where) {
  throw InputError(where, "this golden is empty, so there is nothing to compare",
                   "record it again");
}

int step_key(const Fields& fields, const std::string& key) {
  const std::optional<int64_t> step = parse_integer(key);
  if (!step || *step < 0 || *step > kLastForeignStep)
    fields.refuse(fmt::format("`{}` is no step", key));
  return static_cast<int>(*step);
}

// "nan" means that the metric was not logged at that step.
void keep_reading(Metrics& metrics, const std::string& name, int step, const Reading& reading) {
  if (!std::isnan(reading.value)) metrics[metric_name(name)][step] = reading;
}

void read_megatron_series(const std::string& name, const Fields& series, Metrics& metrics) {
  const double resolution = series.text("value_precision", "") == "full" ? 0 : kFiveDecimals;
  const Json& values = series.at("values");
  if (!values.is_array()) {
    for (const auto& [key, value] : series.object("values")) {
      if (value.is_null()) continue;
      keep_reading(metrics, name, step_key(series, key),
                   {series.number_in(value, name), resolution});
    }
    return;
  }
  const int64_t interval = series.integer("step_interval", 1, INT32_MAX / (std::ssize(values) + 1));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i].is_null()) continue;
    keep_reading(metrics, name, static_cast<int>(interval * i + 1),
                 {series.number_in(values[i], name), resolution});
  }
}

// {"lm loss": {"step_interval": 5, "values": {"1": x} or [x]}}
PeerGolden read_megatron_golden(const Json::object_t& json, const Location& where) {
  PeerGolden golden{"Megatron-LM golden"};
  const Json loss = json.contains("lm loss") ? json.at("lm loss") : Json();
  for (const auto& [name, entry] : json) {
    if (!entry.is_object() || name.ends_with(" vs samples")) continue;
    const Fields series(entry, "a metric", where, kPeerPage);
    read_megatron_series(name, series, golden.metrics);
    if (entry.at("values").is_array() && loss.is_object() &&
        entry.value("end_step", Json()) != loss.value("end_step", Json())) {
      golden.misaligned.push_back(metric_name(name));
    }
  }
  return golden;
}

// {"0": {"lm loss": x}}, where the key is the iteration less 1. The values come from a log.
PeerGolden read_bridge_golden(const Json::object_t& json, const Location& where) {
  PeerGolden golden{"Megatron-Bridge golden"};
  for (const auto& [key, entry] : json) {
    if (!entry.is_object() || !parse_integer(key)) continue;
    const Fields step(entry, "a step", where, kPeerPage);
    for (const auto& [name, value] : entry.get_ref<const Json::object_t&>()) {
      if (value.is_null()) continue;
      const double number = step.number_in(value, name);
      const char* digits = metric_name(name) == "grad_norm" ? "{:.3f}" : "{:.6E}";
      const Reading printed =
          parse_reading(fmt::format(fmt::runtime(digits), number)).value_or(Reading{});
      keep_reading(golden.metrics, name, step_key(step, key) + 1,
                   printed.value == number ? printed : Reading{number});
    }
  }
  return golden;
}

bool has_entry_with(const Json& json, const char* field) {
  return std::any_of(json.begin(), json.end(),
                     [&](const Json& entry) { return entry.contains(field); });
}

}  // namespace

PeerGolden parse_peer_golden(const Json& json, const Location& where) {
  if (json.empty()) refuse_empty(where);
  for (const char* wrapper : {"current", "baseline"}) {
    if (json.contains(wrapper) && json.at(wrapper).is_object() && !json.at(wrapper).empty()) {
      return parse_peer_golden(json.at(wrapper), where);
    }
  }
  if (has_entry_with(json, "generated_text") || has_entry_with(json, "generated_tokens") ||
      json.contains("generated_text") || json.contains("generated_tokens")) {
    throw InputError(where, "this is a golden of inference, not of training",
                     "fp8check compares values by training step");
  }
  if (!json.is_object() || !(has_entry_with(json, "values") || has_entry_with(json, "lm loss"))) {
    throw InputError(where, "this JSON is no golden of fp8check, Megatron-LM or Megatron-Bridge",
                     "check that this is the file you meant");
  }
  const auto& entries = json.get_ref<const Json::object_t&>();
  PeerGolden golden = has_entry_with(json, "values") ? read_megatron_golden(entries, where)
                                                     : read_bridge_golden(entries, where);
  if (golden.metrics.empty()) refuse_empty(where);
  return golden;
}

PeerGolden read_peer_golden(const Path& path) {
  const Location where{display_path(path)};
  const std::string text = read_text(path, size_t{256} << 20U);
  if (trim(text).empty()) refuse_empty(where);
  return parse_peer_golden(parse_python_json(text, where), where);
}

}  // namespace fp8check
