#include "harness/import/source.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/checks/completed/crash.h"
#include "harness/checks/golden/golden_file.h"
#include "harness/import/peer_golden.h"
#include "harness/record/log_lines.h"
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

// TensorBoard keeps fp32, where the other side may have more digits.
Source tensorboard_source(const Path& path) {
  MetricLog log{read_tensorboard(path)};
  find_skipped_steps(log);
  Source source{"TensorBoard", {log.metrics}};
  for (auto& [name, readings] : source.run.metrics) {
    for (auto& [step, reading] : readings) {
      if (std::isnormal(reading.value))
        reading.resolution = std::ldexp(1.0, std::ilogb(reading.value) - 24);
    }
  }
  return source;
}

Source json_source(const Path& path) {
  const Location where{display_path(path)};
  const Json json = parse_python_json(read_text(path, size_t{1} << 30U), where);
  if (is_golden_json(json))
    return {.kind = "golden", .run = golden_from_json(json, where).run, .ours = true};
  PeerGolden golden = parse_peer_golden(json, where);
  return {golden.kind, {std::move(golden.metrics)}};
}

// Lines of "step loss". Zeros at the end are left out, so the longest number shows the precision.
std::optional<Source> table_source(const Path& path) {
  static const Regex row(R"(^\s*(?<step>\d+)\s+(?<loss>\S+)\s*$)", {});
  bool only_rows = true;
  MetricLog log;
  read_log(
      path,
      [&](std::string_view line) -> std::optional<LoggedStep> {
        if (!only_rows || trim(line).empty() || trim(line).starts_with('#')) return std::nullopt;
        std::optional<LoggedStep> logged = parse_with_patterns({&row, 1}, line);
        only_rows = logged && !logged->values.empty();
        return logged;
      },
      log);
  if (!only_rows || log.metrics.empty()) return std::nullopt;
  Readings& losses = log.metrics.at("loss");
  double finest = 1;
  for (const auto& [step, reading] : losses) {
    if (std::isfinite(reading.value)) finest = std::min(finest, reading.resolution);
  }
  for (auto& [step, reading] : losses) reading.resolution = finest;
  return Source{.kind = "torchtitan golden", .run = {log.metrics}, .conflicts = log.conflicts};
}

[[noreturn]] void refuse_text(const Path& path) {
  const Location where{display_path(path)};
  const MappedFile file(path);
  if (file.bytes().find("MODEL_ARGS") != std::string_view::npos && path.extension() == ".yaml") {
    throw InputError(where, "this is the config of a Megatron-LM test, and holds no results",
                     "give a golden beside it, or use `fp8check import megatron`");
  }
  constexpr size_t kSearchedEnd = size_t{1} << 20U;
  if (const std::optional<Crash> crash = find_crash(read_tail(path, kSearchedEnd))) {
    throw InputError(where,
                     "this log has no training step, since the run crashed: " + crash->summary,
                     "give the log of a run that trained");
  }
  throw InputError(
      where, "no training step was found: this is no golden, and no log of Megatron or torchtitan",
      R"(for another log, give --pattern 'step (?<step>\d+) loss (?<loss>\S+)')");
}

Source log_source(const Path& path, const std::vector<Regex>& patterns) {
  const LineParser by_patterns = [&](std::string_view line) {
    return parse_with_patterns(patterns, line);
  };
  for (const auto& [kind, parse] :
       std::vector<std::pair<std::string, LineParser>>{{"log", by_patterns},
                                                       {kMegatronLog, parse_megatron_line},
                                                       {"torchtitan log", parse_torchtitan_line}}) {
    MetricLog log;
    read_log(path, parse, log);
    if (!log.metrics.empty())
      return {.kind = kind, .run = {log.metrics}, .conflicts = log.conflicts};
  }
  if (std::optional<Source> table = table_source(path)) return std::move(*table);
  refuse_text(path);
}

Source file_source(const Path& path, const std::vector<Regex>& patterns) {
  const MappedFile file(path);
  const std::string_view content = trim(without_bom(file.bytes()));
  if (content.empty()) {
    throw InputError({display_path(path)}, "the file is empty, so there is nothing to compare",
                     "record it again");
  }
  if (is_event_file(file.bytes()) ||
      path.filename().string().find("tfevents") != std::string::npos) {
    return tensorboard_source(path);
  }
  if (path.extension() == ".jsonl" && path.filename().string().starts_with("rank-")) {
    return record_source(std::filesystem::absolute(path).parent_path());
  }
  const bool is_json = lower(path.extension().string()) == ".json" ||
                       (content.starts_with('{') && Json::accept(content));
  return is_json ? json_source(path) : log_source(path, patterns);
}

}  // namespace

Source read_source(const Path& path, const std::vector<Regex>& patterns) {
  if (!std::filesystem::is_directory(path)) return file_source(path, patterns);
  if (holds_record(path)) return record_source(path);
  if (!event_files(path).empty()) return tensorboard_source(path);
  throw InputError({display_path(path)}, "this folder holds no record and no TensorBoard file",
                   "give the folder with rank-0.jsonl, or one file");
}

}  // namespace fp8check
