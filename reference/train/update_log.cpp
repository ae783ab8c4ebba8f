#include "train/update_log.h"

#include <set>

namespace reference {
namespace {

// The record's choice among `count` elements, which no layout changes.
std::set<int64_t> sampled_indices(int64_t count) {
  constexpr int64_t kSamples = 32;
  std::set<int64_t> indices;
  for (int64_t k = 0; k < kSamples; ++k) indices.insert((2 * k + 1) * count / (2 * kSamples));
  return indices;
}

}  // namespace

UpdateLog::UpdateLog(const Rank& rank, const BucketLayout& layout, const Masters& masters,
                     Record& record)
    : config_(rank.config), masters_(masters), record_(record) {
  std::vector<int64_t> places;
  for (const Fragment& fragment : layout.fragments()) {
    const Placement& placement = fragment.parameter->placement;
    const int64_t cols = placement.cols.global;
    Sampled sampled{fragment.parameter};
    for (const Piece& piece : placement.pieces(fragment.elements)) {
      for (const int64_t index : sampled_indices(placement.rows.global * cols)) {
        if (const std::optional<int64_t> place = piece.find(index / cols, index % cols)) {
          sampled.indices.push_back(static_cast<double>(index));
          places.push_back(fragment.offset + *place);
        }
      }
    }
    if (!sampled.indices.empty()) sampled_.push_back(std::move(sampled));
  }
  places_ = at::tensor(places);
}

void UpdateLog::add_column(const std::string& name, const Tensor& flat_state) {
  line_["columns"].push_back(name);
  columns_.push_back(flat_state.index_select(0, places_.to(flat_state.device())));
}

// Parameters with equal settings make a group.
void UpdateLog::before_step(const Tensor& gradients) {
  const auto settings_of = [&](const Parameter& parameter) {
    return masters_.optimizer().settings(parameter);
  };
  std::map<nlohmann::json, std::vector<size_t>> groups;
  for (size_t index = 0; index < sampled_.size(); ++index)
    groups[settings_of(*sampled_[index].parameter)].push_back(index);

  line_ = {{"columns", {"name", "index"}}, {"groups", nlohmann::json::array()}};
  std::vector<double> position(sampled_.size());  // among the names of all groups
  double next = 0;
  for (const auto& [settings, members] : groups) {
    nlohmann::json& group = line_["groups"].emplace_back(settings);
    group["count"] = masters_.updates();
    for (const size_t index : members) {
      group["names"].push_back(sampled_[index].parameter->name);
      position[index] = next++;
    }
  }
  std::vector<double> names;
  std::vector<double> indices;
  for (size_t index = 0; index < sampled_.size(); ++index) {
    const std::vector<double>& own = sampled_[index].indices;
    names.insert(names.end(), own.size(), position[index]);
    indices.insert(indices.end(), own.begin(), own.end());
  }
  columns_ = {at::tensor(names), at::tensor(indices)};

  if (config_.clip > 0) line_["clip"] = config_.clip;
  add_column("grad", gradients);
  NamedTensors kept = masters_.optimizer().state();
  kept.emplace_back("master", masters_.values());
  for (const auto& [name, values] : kept) {
    add_column(name, values);
    line_["dtypes"][name] = file_type_of(values.scalar_type());
  }
}

void UpdateLog::after_step(const Tensor& applied_gradients) {
  add_column("applied", applied_gradients);
  add_column("updated", masters_.values());
  std::vector<Tensor> columns = to_host(std::move(columns_));
  for (Tensor& column : columns) column = column.to(at::kDouble);
  line_["key"] = record_.store(at::stack(columns, 1));
  record_.write_after_tensors("update", std::move(line_));
}

}  // namespace reference
