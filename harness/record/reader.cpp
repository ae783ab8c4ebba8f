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
  if (reader.path.empty()) {
    for (const ProcessOutcome& process : phase.processes) read_log(process.log, parse, log);
  } else {
    for (const Path& file : files_at(reader_path(reader, phase))) read_log(file, parse, log);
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

MetricLog read_all(const Reader& reader, const PhaseOutcome& phase) {
  const auto named = [&](const ReaderKind& row) { return row.name == reader.kind; };
  return std::find_if(kReaderKinds.begin(), kReaderKinds.end(), named)->read(reader, phase);
}

// The event files that hold the reader's `pace`, oldest first. Each launch starts one of its own.
std::vector<Metrics> launches_in(const Reader& reader, const PhaseOutcome& phase) {
  std::vector<Metrics> by_file;
  for (const Path& file : event_files(reader_path(reader, phase))) {
    by_file.push_back(read_tensorboard(file));
    if (!by_file.back().contains(reader.names.at(reader.pace))) by_file.pop_back();
  }
  return by_file;
}

// One phase's part of an output that all phases wrote to: its own event file, or else its steps.
MetricLog share_of(const Reader& reader, const PhaseSpec& spec,
                   const std::vector<PhaseOutcome>& launched, size_t index, Strings& notes) {
  std::vector<Metrics> by_file;
  if (reader.kind == "tensorboard") by_file = launches_in(reader, launched[index]);
  if (by_file.size() == launched.size()) return {by_file[index]};
  notes.emplace_back("the phases share one log, so a resume that began again would not be seen");
  MetricLog log = read_all(reader, launched[index]);
  // The first phase keeps its own values, or `twin` would compare repeated steps with themselves.
  for (auto file = by_file.rbegin(); index == 0 && file != by_file.rend(); ++file) {
    overlay(*file, log.metrics);
  }
  for (auto& [name, readings] : log.metrics) {
    std::erase_if(readings, [&](const auto& entry) {
      const int step = entry.first + reader.step_offset;
      return (index > 0 && step < spec.first_step) ||
             (index + 1 < launched.size() && spec.last_step > 0 && step > spec.last_step);
    });
  }
  return log;
}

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
    step_offset =
        static_cast<int>(fields.integer("step_offset", -kLastForeignStep, kLastForeignStep));
  }
  choose_metrics(fields, *this);
}

Record Reader::read(const std::vector<PhaseSpec>& specs,
                    const std::vector<PhaseOutcome>& launched) const {
  Record record;
  const bool shared = launched.size() > 1 && !reads_record() &&
                      reader_path(*this, launched[0]) == reader_path(*this, launched[1]);
  for (size_t index = 0; index < launched.size(); ++index) {
    if (reads_record()) {
      record.append(read_record(launched[index].out));
      continue;
    }
    Record part{.phases = {PhaseRecord()}, .from_reader = true};
    try {
      const MetricLog log = shared ? share_of(*this, specs.at(index), launched, index, part.notes)
                                   : read_all(*this, launched[index]);
      if (log.is_cut) part.notes.push_back(std::string(kCutLogNote) + ": give the reader a `path`");
      take_metrics(*this, log, part.phases[0]);
    } catch (const InputError& error) {
      part.phases[0].damage = error.what();
    }
    record.append(std::move(part));
  }
  return record;
}

}  // namespace fp8check
