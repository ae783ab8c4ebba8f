#include "harness/record/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "harness/record/tensorboard.h"

namespace fp8check {
namespace {

Path reader_path(const Reader& reader, const PhaseOutcome& phase) {
  for (const auto& [prefix, folder] :
       {std::pair<std::string, Path>{"{out}", phase.out}, {"{scratch}", phase.scratch}}) {
    if (reader.path.starts_with(prefix)) return folder.string() + reader.path.substr(prefix.size());
  }
  return phase.out / reader.path;
}

MetricLog read_logs(const Reader& reader, const PhaseOutcome& phase, const LineParser& parse) {
  MetricLog log;
  if (const Path path = reader_path(reader, phase); reader.path.empty()) {
    for (const ProcessOutcome& process : phase.processes) read_log(process.log, parse, log);
  } else if (std::filesystem::is_directory(path)) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
      if (entry.is_regular_file()) read_log(entry.path(), parse, log);
    }
  } else {
    read_log(path, parse, log);
  }
  return log;
}

struct ReaderKind {
  const char* name;
  MetricLog (*read)(const Reader&, const PhaseOutcome&);
};

constexpr std::array kReaderKinds{
    ReaderKind{"megatron",
               [](const Reader& reader, const PhaseOutcome& phase) {
                 return read_logs(reader, phase, parse_megatron_line);
               }},
    ReaderKind{"torchtitan",
               [](const Reader& reader, const PhaseOutcome& phase) {
                 return read_logs(reader, phase, parse_torchtitan_line);
               }},
    ReaderKind{"regex",
               [](const Reader& reader, const PhaseOutcome& phase) {
                 return read_logs(reader, phase, [&](std::string_view line) {
                   return parse_with_patterns(reader.patterns, line);
                 });
               }},
    ReaderKind{"tensorboard",
               [](const Reader& reader, const PhaseOutcome& phase) {
                 return MetricLog{read_tensorboard(reader_path(reader, phase))};
               }},
};

Strings group_metrics(const Reader& reader, const Fields& fields) {
  Strings metrics;
  for (const Regex& pattern : reader.patterns) {
    metrics.insert(metrics.end(), pattern.group_names().begin(), pattern.group_names().end());
  }
  if (std::erase(metrics, "step") == 0 || metrics.empty()) {
    fields.refuse("`pattern` must have a group named `step`, and one for each metric",
                  R"(write it like 'step (?<step>\d+) loss (?<loss>\S+)')");
  }
  return metrics;
}

void choose_metrics(const Fields& fields, Reader& reader) {
  Strings listed = reader.kind == "regex" ? group_metrics(reader, fields) : Strings{};
  if (fields.has("names") && fields.at("names").is_object()) {
    listed.clear();
    for (const auto& [ours, theirs] : fields.object("names")) {
      if (!theirs.is_string())
        fields.refuse(fmt::format("`names.{}` must be a field or tag", ours));
      reader.names[ours] = metric_name(theirs.get<std::string>());
    }
  } else if (fields.has("names")) {
    listed = fields.texts("names");
  }
  for (const std::string& name : listed) reader.names[metric_name(name)] = metric_name(name);
  for (const auto& [ours, theirs] : reader.names) reader.required.push_back(ours);
  if (reader.names.empty()) {
    reader.names = {{"loss", "loss"}, {"grad_norm", "grad_norm"}};
    reader.required = {"loss"};
  }
  if (!reader.names.contains("loss")) reader.pace = reader.names.begin()->first;
}

void take_metrics(const Reader& reader, const MetricLog& log, PhaseRecord& phase) {
  for (const auto& [ours, theirs] : reader.names) {
    if (log.conflicts.contains(theirs)) throw InputError({log.conflicts.at(theirs)});
    if (!log.metrics.contains(theirs)) continue;
    for (const auto& [step, reading] : log.metrics.at(theirs)) {
      phase.metrics[ours][step + reader.step_offset] = reading;
      if (ours == reader.pace) phase.steps.insert(step + reader.step_offset);
    }
  }
  Strings found;
  for (const auto& [name, readings] : log.metrics) found.push_back(name);
  for (const std::string& name : reader.required) {
    if (phase.metrics.contains(name)) continue;
    throw InputError(
        {}, fmt::format("the `{}` reader found no {} in the output", reader.kind, name),
        found.empty() ? "it found no step at all: check the log, and the manifest's `metrics`"
                      : "set the reader's `names`; " + suggest(reader.names.at(name), found));
  }
}

}  // namespace

Reader::Reader(const Json& metrics, const Location& where) {
  const Json settings = metrics.is_string() ? Json{{"reader", metrics}} : metrics;
  const Fields fields(settings, "`metrics`", where, "docs/readers.md");
  Strings kinds{"record"};
  for (const ReaderKind& row : kReaderKinds) kinds.emplace_back(row.name);
  kind = fields.has("reader") || !fields.has("pattern") ? fields.choice("reader", kinds) : "regex";
  if (reads_record()) {
    fields.allow_only({"reader"});
    return;
  }
  fields.allow_only({"reader", "path", "pattern", "names", "every", "step_offset"});
  if (fields.has("pattern") && kind != "regex") fields.refuse("only `regex` takes a `pattern`");
  path = fields.text("path", "");
  for (const std::string& pattern : fields.texts("pattern")) patterns.emplace_back(pattern, where);
  if (fields.has("every")) every = static_cast<int>(fields.integer("every", 1));
  if (fields.has("step_offset")) {
    step_offset = static_cast<int>(fields.integer("step_offset", -INT32_MAX / 2, INT32_MAX / 2));
  }
  choose_metrics(fields, *this);
}

Record Reader::read(const PhaseOutcome& phase) const {
  if (reads_record()) return read_record(phase.out);
  Record record;
  record.from_reader = true;
  PhaseRecord& own = record.phases.emplace_back();
  try {
    for (const ReaderKind& row : kReaderKinds) {
      if (row.name == kind) take_metrics(*this, row.read(*this, phase), own);
    }
  } catch (const InputError& error) {
    own.damage = error.what();
  }
  record.metrics = own.metrics;
  return record;
}

}  // namespace fp8check
