#include "harness/record/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "harness/record/earlier_files.h"
#include "harness/record/exports.h"
#include "harness/record/fields.h"
#include "harness/record/mapped_file.h"
#include "harness/record/tensorboard.h"

namespace fp8check {
namespace {

// Adds to the log what a file holds from the byte `from` on.
struct FileFormat {
  const char* reader;
  void (*read)(std::string_view bytes, size_t from, const Path& path, MetricLog& log);
};

constexpr std::array kFileFormats{
    FileFormat{"tensorboard",
               [](std::string_view bytes, size_t from, const Path& path, MetricLog& log) {
                 parse_events(bytes.substr(from), {display_path(path)}, log.metrics);
               }},
    FileFormat{"csv", read_metric_table},
    FileFormat{"trainer_state",
               [](std::string_view bytes, size_t, const Path& path, MetricLog& log) {
                 read_trainer_state(parse_python_json(bytes, {display_path(path)}), path, log);
               }},
};

// Empty for a reader of no lines.
LineParser line_parser(const Reader& reader) {
  if (reader.kind == "regex") return std::bind_front(parse_with_patterns, reader.patterns);
  const auto format = std::ranges::find(log_formats(), reader.kind, &LogFormat::reader);
  return format == log_formats().end() ? LineParser() : format->parse;
}

// Logs are read as they are printed, since the stored ones lack secrets and their middle. Of a
// file, only what this phase wrote is read.
class PhaseReader : public OutputWatcher {
 public:
  explicit PhaseReader(const RunSpec& spec)
      : reader_(spec.metrics, spec.manifest), parse_(line_parser(reader_)) {
    for (const PhaseSpec& phase : spec.phases)
      steps_.emplace_back(phase.first_step, phase.last_step);
    for (const FeatureRule& rule : spec.features) {
      if (!rule.log_pattern.empty())
        features_.try_emplace(rule.log_pattern, rule.log_pattern, spec.manifest);
    }
  }

  void phase_begins(const PhaseOutcome& phase) override {
    output_ = std::make_shared<PhaseOutput>();
    if (reads_files()) keeping_damage([&] { earlier_ = EarlierFiles(reader_.path_for(phase)); });
  }

  void printed(const Path& log, std::string_view text) override {
    if (features_.empty() && !reads_printed_lines()) return;
    if (!streams_.contains(log))
      streams_.emplace(log, Stream{{log, parse_, output_->log, counting()}});
    Stream& stream = streams_.at(log);
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find('\n'));
      const size_t end = std::min(line.find('\r'), line.size());
      stream.line += line.substr(0, std::min(end, kLongestLogLine - stream.line.size()));
      if (end == text.size()) return;
      take_line(stream);
      if (text[end] == '\n') ++stream.number;
      text.remove_prefix(end + 1);
    }
  }

  void phase_ended(PhaseOutcome& phase) override {
    for (auto& [log, stream] : streams_) take_line(stream);
    streams_.clear();
    if (reads_files()) keeping_damage([&] { read_files(reader_.path_for(phase)); });
    MetricLog& log = output_->log;
    find_skipped_steps(log);
    log.find_usual_names();
    if (ended_ == 0 && !reader_.step_offset && !reader_.reads_record()) {
      const auto paced = log.metrics.find(reader_.names.at(reader_.pace));
      from_zero_ = paced != log.metrics.end() && counts_from_zero(paced->second, steps().second);
    }
    ++ended_;
    output_->counts_from_zero = from_zero_;
    phase.output = output_;
  }

 private:
  struct Stream {
    LogReader reader;
    std::string line;  // so far
    int number = 1;
  };

  // The first and last of this phase; 0 where that is not known.
  std::pair<int, int> steps() const {
    return ended_ < steps_.size() ? steps_[ended_] : std::pair{1, 0};
  }
  Counting counting() const { return {std::max(steps().first, 1), reader_.every}; }
  bool reads_printed_lines() const { return parse_ && reader_.path.empty(); }
  bool reads_files() const { return !reader_.reads_record() && !reads_printed_lines(); }

  void keeping_damage(const std::function<void()>& action) {
    try {
      action();
    } catch (const InputError& error) {
      output_->damage = error.what();
    }
  }

  void take_line(Stream& stream) {
    if (stream.line.empty()) return;
    if (reads_printed_lines()) stream.reader.read(stream.line, stream.number);
    const std::string plain = features_.empty() ? "" : printable(stream.line);
    for (const auto& [text, pattern] : features_) {
      if (pattern.search(plain)) ++output_->matches[text];
    }
    stream.line.clear();
  }

  void read_files(const Path& path) {
    const bool of_events = reader_.kind == "tensorboard";
    std::vector<Path> files = of_events ? event_files(path) : files_at(path);
    if (files.empty() && of_events) refuse_no_events(path);
    if (reader_.kind == "csv" && std::filesystem::is_directory(path))
      std::erase_if(files,
                    [](const Path& file) { return lower(file.extension().string()) != ".csv"; });
    std::optional<Path> left_over;
    for (const Path& file : files) {
      const size_t old = earlier_.old_bytes(file);
      if (old > 0) left_over = file;
      read_from(file, old);
    }
    if (!left_over || !output_->log.metrics.empty()) return;
    throw InputError(
        {display_path(*left_over)},
        "this file was there before the launch, which added no step to it",
        "have the trainer write below {out}, and name that file in the reader's `path`");
  }

  void read_from(const Path& file, size_t start) {
    // `start` counts the bytes on the disk, so what was appended is read as it lies there.
    const MappedFile stored(file);
    if (start > 0 && start >= stored.bytes().size()) return;
    const SavedFile saved(file);
    const std::string_view bytes = start > 0 ? stored.bytes() : saved.bytes();
    if (!parse_) {
      const auto format = std::ranges::find(kFileFormats, reader_.kind, &FileFormat::reader);
      return format->read(bytes, start, file, output_->log);
    }
    LogReader reader(file, parse_, output_->log, counting());
    const auto old_lines = static_cast<int>(std::ranges::count(bytes.substr(0, start), '\n'));
    for_each_line(bytes.substr(start), [&](std::string_view line, int number) {
      reader.read(line, old_lines + number);
    });
  }

  Reader reader_;
  LineParser parse_;
  std::map<std::string, Regex> features_;
  std::shared_ptr<PhaseOutput> output_;
  std::map<Path, Stream> streams_;
  EarlierFiles earlier_;
  std::vector<std::pair<int, int>> steps_;
  size_t ended_ = 0;  // phases
  bool from_zero_ = false;
};

// Here, before a check shortens or rewrites any of it.
void scrub_prose(Record& record, Secrets secrets) {
  secrets.learn_json(record.environment);
  for (const auto& [name, value] : record.environment.items()) {
    // A version decides how a golden is compared, so it must not change by chance.
    const bool is_version =
        value.is_string() && is_in(value.get<std::string>()[0], std::string_view("0123456789"));
    value = secrets.scrub_json(value, is_version ? Medium::kNames : Medium::kText);
  }
  const auto scrub = [&](std::string& text) { text = secrets.scrub(text); };
  std::ranges::for_each(record.notes, scrub);
  for (PhaseRecord& phase : record.phases) {
    scrub(phase.damage);
    for (auto& [rank, own] : phase.ranks) {
      scrub(own.unsupported);
      scrub(own.damage);
      for (StatedError& error : own.errors) {
        scrub(error.message);
        scrub(error.signature);
      }
    }
  }
}

Strings group_metrics(const Reader& reader, const Fields& fields) {
  Strings metrics;
  for (const Regex& pattern : reader.patterns) {
    metrics.insert(metrics.end(), pattern.group_names().begin(), pattern.group_names().end());
  }
  std::erase(metrics, "skipped");
  std::erase(metrics, "step");
  if (metrics.empty()) {
    fields.refuse("`pattern` must have a named group for each metric",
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

void take_metrics(const Reader& reader, const PhaseOutput& output, PhaseRecord& phase) {
  const MetricLog& log = output.log;
  const int offset = reader.step_offset.value_or(output.counts_from_zero ? 1 : 0);
  for (const int step : log.skipped) phase.skipped.insert(step + offset);
  phase.steps = phase.skipped;
  for (const auto& [ours, theirs] : reader.names) {
    if (log.conflicts.contains(theirs)) throw InputError({log.conflicts.at(theirs)});
    if (!log.metrics.contains(theirs)) continue;
    for (const auto& [step, reading] : log.metrics.at(theirs)) {
      phase.metrics[ours][step + offset] = reading;
      if (ours == reader.pace) phase.steps.insert(step + offset);
    }
  }
  Strings found;
  for (const auto& [name, readings] : log.metrics) found.push_back(name);
  for (const std::string& name : reader.required) {
    if (phase.metrics.contains(name) || (!phase.steps.empty() && phase.steps == phase.skipped))
      continue;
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
  Strings kinds{"record", "regex"};
  for (const LogFormat& row : log_formats()) kinds.emplace_back(row.reader);
  for (const FileFormat& row : kFileFormats) kinds.emplace_back(row.reader);
  kind = fields.has("reader") || !fields.has("pattern") ? fields.choice("reader", kinds) : "regex";
  if (reads_record()) {
    fields.allow_only({"reader"});
    return;
  }
  fields.allow_only({"reader", "path", "pattern", "names", "every", "step_offset"});
  if (fields.has("pattern") && kind != "regex") fields.refuse("only `regex` takes a `pattern`");
  path = fields.text("path", kind == "trainer_state" ? "trainer_state.json" : "");
  for (const std::string& pattern : fields.texts("pattern")) patterns.emplace_back(pattern, where);
  if (fields.has("every")) every = static_cast<int>(fields.integer("every", 1));
  if (fields.has("step_offset")) {
    step_offset =
        static_cast<int>(fields.integer("step_offset", -kLastForeignStep, kLastForeignStep));
  }
  choose_metrics(fields, *this);
}

Path Reader::path_for(const PhaseOutcome& phase) const {
  for (const auto& [prefix, folder] :
       {std::pair<std::string, Path>{"{out}", phase.out}, {"{scratch}", phase.scratch}}) {
    if (path.starts_with(prefix))
      return Path(folder.string() + path.substr(prefix.size())).lexically_normal();
  }
  return (phase.out / path).lexically_normal();
}

Record Reader::read(const std::vector<PhaseOutcome>& launched) const {
  Record record;
  for (const PhaseOutcome& phase : launched) {
    Record part = reads_record() ? read_record(phase.out)
                                 : Record{.phases = {PhaseRecord()}, .from_reader = true};
    if (!reads_record() && phase.output) {
      std::string& damage = part.phases[0].damage = phase.output->damage;
      try {
        take_metrics(*this, *phase.output, part.phases[0]);
      } catch (const InputError& error) {
        if (damage.empty()) damage = error.what();
      }
    }
    if (phase.output && phase.output->counts_from_zero && record.phases.empty())
      part.notes.emplace_back("the trainer counts its steps from 0, so 1 was added to each");
    scrub_prose(part, *phase.secrets);
    record.append(std::move(part));
  }
  return record;
}

std::unique_ptr<OutputWatcher> watch_output(const RunSpec& spec) {
  return std::make_unique<PhaseReader>(spec);
}

}  // namespace fp8check
