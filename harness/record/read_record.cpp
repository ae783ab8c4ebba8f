// Reads the ranks' JSON lines.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/record/record.h"
#include "harness/record/tensor_line.h"

namespace fp8check {
namespace {

constexpr size_t kLongestRecordLine = size_t{16} << 20U;
constexpr size_t kMostNotes = 100;
constexpr size_t kMostErrors = 100;  // of one rank
constexpr size_t kLongestText = size_t{16} << 10U;
constexpr std::string_view kRecordPage = "docs/record.md";

std::map<int, Path> rank_files(const Path& folder) {
  constexpr std::string_view kPrefix = "rank-";
  std::map<int, Path> files;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    const std::string stem = entry.path().stem().string();
    if (!stem.starts_with(kPrefix) || entry.path().extension() != ".jsonl") continue;
    const std::optional<int64_t> rank = parse_integer(stem.substr(kPrefix.size()));
    if (rank && *rank >= 0 && *rank < INT32_MAX) files[static_cast<int>(*rank)] = entry.path();
  }
  return files;
}

// Text that goes into the results.
std::string clipped(const std::string& text) {
  return text.size() <= kLongestText ? text : text.substr(0, kLongestText) + "...";
}

class RankReader {
 public:
  RankReader(int rank, Record& record, TensorLines& tensors)
      : rank_(rank), record_(record), own_(record.phases.back().ranks[rank]), tensors_(tensors) {}

  void read(const Path& path) {
    Location where{display_path(path)};
    try {
      if (std::error_code unknown; std::filesystem::is_symlink(path, unknown)) {
        throw InputError(where, "a record cannot be a link", "write it into $FP8CHECK_OUT");
      }
      for_each_line_of(path, [&](std::string_view text, int number) {
        where.line = number;
        if (!trim(text).empty()) read_line(text, where);
      });
    } catch (const InputError& error) {
      own_.damage = error.what();
    }
  }

 private:
  void read_line(std::string_view text, const Location& where) {
    if (text.size() > kLongestRecordLine) {
      throw InputError(where, "the line is longer than the limit of 16 MiB", "split it");
    }
    const Json json = parse_python_json(text, where);
    const Fields line(json, "the line", where, kRecordPage);
    const std::string type = line.text("type");
    if (type == "start") {
      require_version(json, kRecordVersion, "record", where);
      return read_start(line);
    }
    if (type == "error") return read_error(line);
    if (type == "unsupported") return read_unsupported(line);
    if (!started_) line.refuse("the record does not begin with a `start` line");
    if (type == "step") return read_step(line);
    if (type == "eval") return read_metrics(line, step_of(line, 0), own_.evaluations);
    if (type == "tensor") return read_tensor(line);
    if (type == "samples") return read_samples(line);
    if (type == "update") return read_update(line);
    if (type == "scales") return read_scales(line);
    if (type == "stats") return read_statistics(line);
    if (type == "gemm") return record_.gemms.push_back({line, tensors_, rank_});
    if (type == "note") return read_note(line);
    if (type == "end") return read_end(line);
  }

  static int step_of(const Fields& line, int least = 1) {
    return static_cast<int>(line.integer("step", least));
  }

  void read_start(const Fields& line) {
    if (std::exchange(started_, true)) {
      line.refuse("a second `start` line: the rank was started twice, or two ranks share a number");
    }
    for (const auto& [name, version] : line.object("environment")) {
      if (!record_.environment.contains(name)) record_.environment[name] = version;
    }
  }

  void read_error(const Fields& line) {
    StatedError error{std::nullopt, clipped(line.text("message")),
                      clipped(line.text("signature", ""))};
    if (line.has("step")) error.step = step_of(line, 0);
    keep(std::move(error));
  }

  void keep(StatedError error) {
    if (own_.errors.size() < kMostErrors) own_.errors.push_back(std::move(error));
  }

  // A trainer that gives up half way has failed, unless the limit that it met is ours.
  void read_unsupported(const Fields& line) {
    if (own_.steps.empty() || (line.has("limit") && line.is_on("limit"))) {
      own_.unsupported = clipped(line.text("reason"));
    } else {
      keep({own_.steps.back() + 1, clipped(line.text("reason"))});
    }
  }

  void read_step(const Fields& line) {
    const int step = step_of(line);
    if (own_.ended) line.refuse("a step follows the `end` line");
    if (own_.steps.empty() || own_.steps.back() != step) own_.steps.push_back(step);
    if (line.has("skipped") && line.is_on("skipped")) own_.skipped.insert(step);
    if (line.has("microbatches")) {
      const auto count = static_cast<int>(line.integer("microbatches", 1));
      if (record_.microbatches.emplace(step, count).first->second != count) {
        line.refuse(fmt::format("step {} has {} `microbatches` here, and {} in an earlier line",
                                step, count, record_.microbatches.at(step)),
                    "count those of the global batch, over all data-parallel ranks");
      }
    }
    read_metrics(line, step, own_.metrics);
  }

  static void read_metrics(const Fields& line, int step, Metrics& metrics) {
    for (const auto& [name, value] : line.object("metrics")) {
      if (value.is_null()) continue;
      const double number = line.number_in(value, name);
      if (!same_number(metrics[name].emplace(step, Reading{number}).first->second.value, number)) {
        line.refuse(fmt::format("step {} has a second, different `{}`", step, name));
      }
    }
  }

  void read_tensor(const Fields& line) {
    TensorKey key = tensors_.add(line, rank_);
    own_.sent[key.step].emplace(std::move(key.name), std::move(key.role));
  }

  void read_samples(const Fields& line) {
    std::vector<ReadSample>& samples = record_.samples[step_of(line)];
    const int64_t size = line.integer("size", 1, int64_t{1} << 48U);
    for (const std::string& digest : line.texts("digests"))
      samples.push_back({rank_, size, stable_hash(digest)});
  }

  void read_update(const Fields& line) {
    auto& updates = record_.phases.back().updates;
    const int step = step_of(line);
    const auto before = updates.find(step - 1);
    RankUpdate update(line, tensors_.array_of(line), rank_,
                      before != updates.end() ? &before->second.back() : nullptr);
    updates[step].push_back(std::move(update));
  }

  void read_scales(const Fields& line) {
    QuantizerEntry entry{.step = step_of(line), .rank = rank_};
    entry.group = static_cast<uint32_t>(stable_hash(line.text("group", "")));
    entry.ranks = static_cast<uint32_t>(stable_hash(line.text("ranks", "")));
    if (line.has("amax_is")) {
      entry.source = line.choice("amax_is", {"decoded", "carried"}) == "decoded"
                         ? QuantizerEntry::Source::kDecoded
                         : QuantizerEntry::Source::kCarried;
    }
    for (const auto& [name, state] : line.object("quantizers")) {
      const bool shaped = state.is_array() && state.size() >= 3 && state[0].is_string();
      const auto format = code_format_named(shaped ? state[0].get<std::string>() : "");
      if (!format) {
        line.refuse(fmt::format("`{}` must be [format, amax, scale]", name),
                    "the formats are " + join(code_format_names(), ", "));
      }
      entry.format = *format;
      entry.amax = static_cast<float>(line.number_in(state[1], name));
      entry.has_scale = !state[2].is_null();
      entry.scale = entry.has_scale ? static_cast<float>(line.number_in(state[2], name)) : 0;
      record_.quantizers[name].push_back(entry);
    }
  }

  void read_statistics(const Fields& line) {
    StatedStatistics stated{
        {step_of(line), line.text("name"), Role::named(line.text("role"))}, rank_, via_field(line)};
    if (line.has("block")) stated.block = tile_field(line, "block");
    if (line.has("ranks")) {
      if (!line.at("ranks").is_array()) line.refuse("`ranks` must be a list of ranks");
      for (const Json& rank : line.at("ranks")) {
        if (!rank.is_number_unsigned()) line.refuse("`ranks` must be a list of ranks");
        stated.ranks.insert(rank.get<int>());
      }
    }
    if (line.has("computed_in")) {
      stated.computed_in = dtype_named(line.choice("computed_in", {"BF16", "F16", "F32"}));
    }
    for (const auto& [name, value] : line.object("values")) {
      stated.values[name] = line.number_in(value, name);
    }
    record_.statistics.push_back(std::move(stated));
  }

  void read_note(const Fields& line) {
    Strings& notes = record_.notes;
    const std::string note = printable(clipped(line.text("text")));
    if (notes.size() < kMostNotes && !is_in(note, notes)) {
      notes.push_back(note);
    }
  }

  void read_end(const Fields& line) {
    constexpr double kLargestCount = 1e15;
    own_.ended = true;
    for (const auto& [name, value] : line.object("features")) {
      const double count = value.is_boolean() ? value.get<bool>() : line.number_in(value, name);
      if (!(count >= 0 && count <= kLargestCount) || count != std::floor(count)) {
        line.refuse(fmt::format("the feature `{}` must be a count, not {}", name, count));
      }
      own_.features[name] = static_cast<int64_t>(count);
    }
  }

  int rank_;
  Record& record_;
  RankRecord& own_;
  TensorLines& tensors_;
  bool started_ = false;
};

// The lowest rank's value stands; `replicas` tells if the others differ.
void pool_metrics(const Metrics& of_rank, Metrics& pooled) {
  for (const auto& [name, readings] : of_rank)
    pooled[name].insert(readings.begin(), readings.end());
}

// `entries` are by rank, and then in the order of the lines, in which steps may alternate.
void number_turns(QuantizerEntries& entries) {
  std::stable_sort(entries.begin(), entries.end(),
                   [](const auto& a, const auto& b) { return a.step < b.step; });
  for (size_t i = 1; i < entries.size(); ++i) {
    const QuantizerEntry& before = entries[i - 1];
    if (before.step == entries[i].step && before.rank == entries[i].rank) {
      entries[i].turn = before.turn + 1;
    }
  }
}

}  // namespace

Record read_record(const Path& folder) {
  Record record;
  PhaseRecord& phase = record.phases.emplace_back();
  TensorLines tensors(folder, record);
  for (const auto& [rank, path] : rank_files(folder)) RankReader(rank, record, tensors).read(path);
  for (const auto& [rank, own] : phase.ranks) {
    phase.steps.insert(own.steps.begin(), own.steps.end());
    phase.skipped.insert(own.skipped.begin(), own.skipped.end());
    pool_metrics(own.metrics, phase.metrics);
    pool_metrics(own.evaluations, phase.evaluations);
  }
  for (auto& [name, entries] : record.quantizers) number_turns(entries);
  for (auto& [key, tensor] : record.tensors) tensor.survey(key.role.source() == Role::kMaster);
  tensors.order_by_lines();
  Record pooled;
  pooled.append(std::move(record));
  return pooled;
}

bool holds_record(const Path& folder) {
  return !rank_files(folder).empty();
}

}  // namespace fp8check
