#include "harness/record/exports.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/record/fields.h"
#include "harness/record/mapped_file.h"

namespace fp8check {
namespace {

// In order of preference: beside the trainer's own count, a tracker's counts its calls.
constexpr std::array kStepColumns{"train/global_step",
                                  "trainer/global_step",
                                  "global_step",
                                  "step",
                                  "_step",
                                  "iteration",
                                  "iter"};

Strings cells_of(std::string_view line, char separator) {
  Strings cells(1);
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"' && !(quoted && line.substr(i, 2) == "\"\"")) {
      quoted = !quoted;
    } else if (line[i] == separator && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += line[i];
      if (line[i] == '"') ++i;
    }
  }
  for (std::string& cell : cells) cell = std::string(trim(cell));
  return cells;
}

bool is_blank_or_remark(std::string_view line) {
  return line.find_first_not_of(",;\t\" ") == line.npos || line.starts_with('#') ||
         line.starts_with("sep=");
}

class TableHeader {
 public:
  // Nothing unless the line has a column of steps.
  static std::optional<TableHeader> of(std::string_view line) {
    for (const char separator : {',', ';', '\t'}) {
      TableHeader header(line, separator);
      for (const char* name : kStepColumns) {
        const std::optional<size_t> column = header.find(name);
        if (!column || header.names.size() < 2) continue;
        header.step = *column;
        return header;
      }
    }
    return std::nullopt;
  }

  std::optional<size_t> find(std::string_view name) const {
    const auto found = std::ranges::find(names, name);
    return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
  }

  char separator;
  Strings names;  // "" for a column that holds no metric
  size_t step = 0;
  int line_number = 0;

 private:
  // Weights & Biases heads a column "RUN - METRIC", and adds its least and largest value.
  TableHeader(std::string_view line, char between) : separator(between) {
    for (const std::string& cell : cells_of(plain_line(line), between)) {
      const size_t dash = cell.rfind(" - ");
      const bool is_bound = cell.ends_with("__MIN") || cell.ends_with("__MAX");
      names.push_back(is_bound ? "" : metric_name(cell.substr(dash == cell.npos ? 0 : dash + 3)));
    }
  }
};

// TensorBoard's table holds one metric, which only the file's name may tell.
std::string tag_in_name(const Path& path) {
  const std::string name = path.filename().string();
  const size_t mark = name.rfind("-tag-");
  if (mark == name.npos) return "loss";
  const std::string tag = name.substr(mark + 5);
  return metric_name(tag.substr(0, tag.find(".csv")));
}

class TableReader {
 public:
  TableReader(TableHeader header, const Path& path, MetricLog& log)
      : header_(std::move(header)),
        path_(path),
        file_(display_path(path)),
        key_(header_.find("key") ? header_.find("key") : header_.find("metric")),
        value_(header_.find("value")),
        log_(log) {}

  void read_row(std::string_view line, int number) {
    Strings cells = cells_of(plain_line(line), header_.separator);
    const Location where{file_, number};
    while (cells.size() > header_.names.size() && cells.back().empty()) cells.pop_back();
    if (cells.size() > header_.names.size()) {
      throw InputError(where,
                       fmt::format("this row has {} cells, and the header {}", cells.size(),
                                   header_.names.size()),
                       "export the table again, with a point in each decimal number");
    }
    cells.resize(header_.names.size());
    const std::string& step_cell = cells[header_.step];
    if (step_cell.empty() || metric_name(step_cell) == header_.names[header_.step]) return;
    const std::optional<int> step = parse_step(step_cell);
    if (!step) {
      throw InputError(where, fmt::format("`{}` is no step", step_cell),
                       "steps are whole numbers from 0; delete a row that holds none");
    }
    for (size_t column = 0; column < cells.size(); ++column) {
      if (column == header_.step || (value_ && column != *value_)) continue;
      const std::string name = !value_ ? header_.names[column]
                               : key_  ? metric_name(cells[*key_])
                                       : tag_in_name(path_);
      if (!name.empty() && !cells[column].empty()) read_cell(name, *step, cells[column], where);
    }
  }

 private:
  void read_cell(const std::string& name, int step, std::string text, const Location& where) {
    if (header_.separator != ',' && text.find('.') == text.npos) replace_all(text, ",", ".");
    if (const std::optional<Reading> reading = parse_reading(text)) {
      log_.add(name, step, *reading, where);
    } else {
      log_.conflicts.try_emplace(
          name, Problem{where, fmt::format("{} is `{}` here, which is no number", name, text),
                        "write a number, or leave the cell empty"});
    }
  }

  TableHeader header_;
  Path path_;
  std::string file_;
  std::optional<size_t> key_;  // of a table with one row for each value
  std::optional<size_t> value_;
  MetricLog& log_;
};

std::optional<TableHeader> header_of(std::string_view text, int most_titles) {
  std::optional<TableHeader> header;
  for_each_line(text.substr(0, kLongestLogLine), [&](std::string_view line, int number) {
    if (header || is_blank_or_remark(line) || most_titles-- < 0) return;
    if ((header = TableHeader::of(line))) header->line_number = number;
  });
  return header;
}

}  // namespace

bool is_metric_table(std::string_view text) {
  return header_of(text, 0).has_value();
}

void read_metric_table(std::string_view text, size_t from, const Path& path, MetricLog& log) {
  constexpr int kMostTitles = 10;
  const std::optional<TableHeader> header = header_of(text, kMostTitles);
  if (!header) {
    throw InputError({display_path(path), 1}, "no column of this table is the step",
                     "name the columns in the first line, like `step,loss`");
  }
  TableReader reader(*header, path, log);
  for_each_line(text, [&](std::string_view line, int number) {
    // A row with no digit holds units, or the header again.
    if (number <= header->line_number || line.starts_with('#') ||
        line.find_first_of("0123456789") == line.npos)
      return;
    if (static_cast<size_t>(line.data() - text.data()) >= from) reader.read_row(line, number);
  });
  for (auto& [name, readings] : log.metrics) share_finest_resolution(readings);
}

bool is_trainer_state(const Json& json) {
  return json.is_object() && json.contains("log_history");
}

void read_trainer_state(const Json& json, const Path& path, MetricLog& log) {
  const Location where{display_path(path)};
  if (!is_trainer_state(json) || !json.at("log_history").is_array()) {
    throw InputError(where, "this JSON has no list `log_history`",
                     "give the trainer_state.json of Transformers");
  }
  for (const Json& entry : json.at("log_history")) {
    const Fields fields(entry, "an entry of `log_history`", where, "docs/readers.md");
    if (fields.has("train_runtime")) continue;  // means over the whole run
    const auto step = static_cast<int>(fields.integer("step", 0, kLastForeignStep));
    for (const auto& [name, value] : entry.items()) {
      const auto reading =
          parse_reading(value.is_string() ? value.get<std::string>() : value.dump());
      if (reading && name != "step") log.add(metric_name(name), step, *reading, where);
    }
  }
  for (auto& [name, readings] : log.metrics) share_finest_resolution(readings);
}

}  // namespace fp8check
