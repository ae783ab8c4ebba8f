#include "harness/import/source.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/checks/completed/crash.h"
#include "harness/checks/golden/golden_file.h"
#include "harness/import/peer_golden.h"
#include "harness/record/exports.h"
#include "harness/record/fields.h"
#include "harness/record/mapped_file.h"
#include "harness/record/tensorboard.h"

namespace fp8check {
namespace {

Source record_source(const Path& folder) {
  Source source{.kind = "record", .record = read_record(folder), .ours = true};
  for (const auto& [rank, own] : source.record->phases[0].ranks) {
    if (!own.damage.empty()) throw InputError({}, own.damage, "");
    if (!own.ended) source.kind = "record, unfinished";
  }
  for (const auto& [key, tensor] : source.record->tensors) {
    if (!tensor.gap) continue;
    throw InputError({display_path(folder)},
                     fmt::format("the pieces of {} do not cover it at step {}", key.name, key.step),
                     "copy the files of every rank");
  }
  source.run = {source.record->metrics, source.record->evaluations};
  return source;
}

Source logged_source(std::string kind, MetricLog log, bool may_count_from_zero = false) {
  find_skipped_steps(log);
  log.find_usual_names();
  if (log.is_counted) kind += ", whose lines are counted as steps 1, 2 and so on";
  return {.kind = std::move(kind),
          .run = {std::move(log.metrics)},
          .may_count_from_zero = may_count_from_zero,
          .conflicts = std::move(log.conflicts)};
}

// TensorBoard keeps fp32, where the other side may have more digits.
Source tensorboard_source(Metrics metrics) {
  Source source = logged_source("TensorBoard", {std::move(metrics)}, true);
  for (auto& [name, readings] : source.run.metrics) {
    for (auto& [step, reading] : readings) {
      if (std::isnormal(reading.value))
        reading.resolution = std::ldexp(1.0, std::ilogb(reading.value) - 24);
    }
  }
  return source;
}

Source json_source(std::string_view text, const Path& path) {
  const Location where{display_path(path)};
  const Json json = parse_python_json(text, where);
  if (is_trainer_state(json)) {
    MetricLog log;
    read_trainer_state(json, path, log);
    return logged_source("Transformers trainer state", std::move(log));
  }
  if (is_golden_json(json))
    return {.kind = "golden", .run = golden_from_json(json, where).run, .ours = true};
  PeerGolden golden = parse_peer_golden(json, where);
  return {golden.kind, {std::move(golden.metrics)}};
}

// Lines of "step loss".
std::optional<Source> pairs_source(std::string_view text, const Path& path) {
  const Regex row(R"(^\s*(?<step>\d+)\s+(?<loss>\S+)\s*$)", {});
  bool only_rows = true;
  MetricLog log = read_log(text, path, [&](std::string_view line) -> std::optional<LoggedStep> {
    if (!only_rows || trim(line).empty() || trim(line).starts_with('#')) return std::nullopt;
    std::optional<LoggedStep> logged = parse_with_patterns({&row, 1}, line);
    only_rows = logged && !logged->values.empty();
    return logged;
  });
  if (!only_rows || log.metrics.empty()) return std::nullopt;
  share_finest_resolution(log.metrics.at("loss"));
  return logged_source("torchtitan golden", std::move(log), true);
}

[[noreturn]] void refuse_text(std::string_view text, const Path& path, bool has_patterns) {
  const Location where{display_path(path)};
  constexpr size_t kSearched = size_t{1} << 20U;
  if (text.starts_with("PK\x03\x04") || text.substr(0, kSearched).find('\0') != text.npos) {
    throw InputError(where, "this is a workbook, an archive or another binary file",
                     "save it as CSV, or unpack it; only gzip is read as it is");
  }
  if (text.find("MODEL_ARGS") != text.npos && path.extension() == ".yaml") {
    throw InputError(where, "this is the config of a Megatron-LM test, and holds no results",
                     "give a golden beside it, or use `fp8check import megatron`");
  }
  if (const auto crash = find_crash(text.substr(text.size() - std::min(text.size(), kSearched)))) {
    throw InputError(where,
                     "this log has no training step, since the run crashed: " + crash->summary,
                     "give the log of a run that trained");
  }
  if (has_patterns) {
    throw InputError(
        where, "no line gives --pattern a whole number as `step`, and a metric",
        R"(try it on one line of this file; each metric is a group like (?<loss>\S+))");
  }
  Strings known;
  for (const LogFormat& format : log_formats()) known.emplace_back(format.reader);
  throw InputError(
      where,
      "no training step was found: this is no golden or table, and no log of " + join(known, ", "),
      R"(for another log, give --pattern 'step (?<step>\d+) loss (?<loss>\S+)')");
}

// A pattern with no `step` would match a known log too, and count its lines.
Source log_source(std::string_view text, const Path& path, const std::vector<Regex>& patterns) {
  MetricLog matched;
  if (!patterns.empty())
    matched = read_log(text, path, std::bind_front(parse_with_patterns, patterns));
  if (!matched.metrics.empty() && !matched.is_counted) return logged_source("log", matched, true);
  for (const LogFormat& format : log_formats()) {
    MetricLog log = read_log(text, path, format.parse);
    if (!log.metrics.empty()) return logged_source(format.title, std::move(log));
  }
  if (!matched.metrics.empty()) return logged_source("log", matched);
  if (std::optional<Source> pairs = pairs_source(text, path)) return std::move(*pairs);
  refuse_text(text, path, !patterns.empty());
}

Source file_source(const Path& path, const std::vector<Regex>& patterns) {
  const SavedFile file(path, true);
  const std::string_view text = without_bom(file.bytes());
  const std::string_view content = trim(text);
  if (content.empty()) {
    throw InputError({display_path(path)}, "the file is empty, so there is nothing to compare",
                     "record it again");
  }
  if (is_event_file(file.bytes()) ||
      path.filename().string().find("tfevents") != std::string::npos) {
    Metrics metrics;
    parse_events(file.bytes(), {display_path(path)}, metrics);
    return tensorboard_source(std::move(metrics));
  }
  if (path.extension() == ".jsonl" && path.filename().string().starts_with("rank-")) {
    return record_source(std::filesystem::absolute(path).parent_path());
  }
  const std::string extension = lower(path.extension().string());
  // Python writes NaN, which is no JSON, but each line of JSON Lines is whole.
  const bool is_json = content.starts_with("{\n") || content.starts_with("{\r") ||
                       (content.starts_with('{') && Json::accept(content));
  if (extension == ".json" || is_json) return json_source(text, path);
  if (extension != ".csv" && !is_metric_table(text)) return log_source(text, path, patterns);
  MetricLog log;
  read_metric_table(text, 0, path, log);
  return logged_source("table", std::move(log), true);
}

}  // namespace

Source read_source(const Path& path, const std::vector<Regex>& patterns) {
  if (!std::filesystem::is_directory(path)) return file_source(path, patterns);
  if (holds_record(path)) return record_source(path);
  if (!event_files(path).empty()) return tensorboard_source(read_tensorboard(path));
  throw InputError({display_path(path)}, "this folder holds no record and no TensorBoard file",
                   "give the folder with rank-0.jsonl, or one file");
}

}  // namespace fp8check
