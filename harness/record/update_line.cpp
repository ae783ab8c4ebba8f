#include "harness/record/update_line.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/record/kernels.h"

namespace fp8check {

RankUpdate::RankUpdate(const Fields& line, const StoredArray& table, int of_rank,
                       const RankUpdate* previous)
    : rank(of_rank), columns_(line.texts("columns")), table_(table.data) {
  for (const char* column : {"name", "index", "master", "updated"}) {
    if (!is_in(column, columns_)) line.refuse(fmt::format("`columns` lacks `{}`", column));
  }
  if (table.count > 0) {
    if (table.dtype != Dtype::kF64 || table.shape.size() != 2 ||
        table.shape[1] != std::ssize(columns_)) {
      line.refuse(fmt::format("`{}` must be F64 with {}, but it is {} {}", line.text("key"),
                              counted(std::ssize(columns_), "column"), name_of(table.dtype),
                              extents_text(table.shape)));
    }
    rows_ = table.shape[0];
  }
  if (line.has("clip")) {
    const double norm = line.number("clip");
    if (!(norm >= 0)) line.refuse(fmt::format("`clip` cannot be {}", norm));
    if (norm > 0 && std::isfinite(norm)) clip = norm;
  }
  if (line.has("dtypes")) {
    const Fields dtypes = line.nested(line.at("dtypes"), "`dtypes`");
    for (const auto& [column, dtype] : line.object("dtypes")) {
      dtypes_[column] = dtype_named(dtypes.text(column.c_str()));
    }
  }
  read_groups(line, previous);
  require_valid_rows(line);
}

void RankUpdate::read_groups(const Fields& line, const RankUpdate* previous) {
  if (!line.at("groups").is_array()) line.refuse("`groups` must be a list");
  for (const Json& json : line.at("groups")) {
    const Fields fields = line.nested(json, "a group");
    OptimizerGroup group{lower(fields.text("algorithm"))};
    if (fields.has("count")) group.count = fields.integer("count", 0);
    for (const auto& [name, value] : json.get_ref<const Json::object_t&>()) {
      if (name == "count") continue;
      if (value.is_boolean()) group.settings[name] = value.get<bool>() ? 1 : 0;
      if (const auto number = number_from_json(value)) group.settings[name] = *number;
    }
    group.names = std::make_shared<const Strings>(fields.texts("names"));
    if (previous != nullptr && groups.size() < previous->groups.size() &&
        *previous->groups[groups.size()].names == *group.names) {
      group.names = previous->groups[groups.size()].names;
    }
    groups.push_back(std::move(group));
  }
}

void RankUpdate::require_valid_rows(const Fields& line) const {
  double names = 0;
  for (const OptimizerGroup& group : groups) names += static_cast<double>(group.names->size());
  for (int64_t row = 0; row < rows_; ++row) {
    for (const auto& [column, end] : {std::pair("name", names), std::pair("index", 0x1p48)}) {
      const double number = value(row, column).value_or(NAN);
      if (number >= 0 && number < end && number == std::floor(number)) continue;
      line.refuse(fmt::format("`{}` in row {} of `{}` must be a whole number below {}, not {}",
                              column, row, line.text("key"), end, number));
    }
  }
}

std::optional<double> RankUpdate::value(int64_t row, std::string_view column) const {
  const auto found = std::find(columns_.begin(), columns_.end(), column);
  if (found == columns_.end()) return std::nullopt;
  const int64_t cell = row * std::ssize(columns_) + (found - columns_.begin());
  double number = 0;
  widen(Dtype::kF64, table_ + cell * width_of(Dtype::kF64), 1, &number);
  return number;
}

UpdateSample RankUpdate::sample(int64_t row) const {
  auto position = static_cast<size_t>(value(row, "name").value_or(0));
  const OptimizerGroup* group = groups.data();
  for (; position >= group->names->size(); ++group) position -= group->names->size();
  return {group,
          &(*group->names)[position],
          static_cast<int64_t>(value(row, "index").value_or(0)),
          value(row, "master").value_or(0),
          value(row, "updated").value_or(0),
          value(row, "grad"),
          value(row, "applied")};
}

std::optional<Dtype> RankUpdate::dtype_of(std::string_view column) const {
  const auto found = dtypes_.find(column);
  return found == dtypes_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<int64_t> sampled_indices(int64_t count) {
  constexpr int64_t kSamples = 32;
  std::vector<int64_t> indices;
  for (int64_t k = 0; k < kSamples && count > 0; ++k) {
    const int64_t index = (2 * k + 1) * count / (2 * kSamples);
    if (indices.empty() || indices.back() != index) indices.push_back(index);
  }
  return indices;
}

}  // namespace fp8check
