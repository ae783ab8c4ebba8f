#include "harness/checks/reference/replay.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/compare/token_rows.h"

namespace fp8check {
namespace {

class ArrayFile {
 public:
  void add(const std::string& name, const Extents& shape, const std::vector<double>& values) {
    const size_t begin = data_.size();
    data_.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
    header_[name] = {{"dtype", "F64"}, {"shape", shape}, {"data_offsets", {begin, data_.size()}}};
  }

  std::string bytes() const {
    const std::string header = dump_json(header_);
    const uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data_;
  }

 private:
  Json header_ = Json::object();
  std::string data_;
};

// False if the record has no such input, with the sample and token of each row.
bool add_input(const Record& record, int step, const std::string& name, ArrayFile& file) {
  const TokenRows input(record, {step, name, Role::kInput});
  if (input.rows.empty() || !input.has_ids || input.has_gap || input.width != 1) return false;
  std::map<RowId, double> by_place;
  std::set<int64_t> samples;
  for (const TokenRow& row : input.rows) {
    const RowId id = row.id.value_or(RowId{});
    TensorReader(*row.tensor).values(row.first, 1, &by_place[id]);
    samples.insert(id[0]);
  }
  if (by_place.size() % samples.size() != 0) return false;
  std::vector<double> values;
  values.reserve(by_place.size());
  for (const auto& [id, value] : by_place) values.push_back(value);
  file.add(fmt::format("{}.{}", name, step),
           {std::ssize(samples), std::ssize(values) / std::ssize(samples)}, values);
  return true;
}

}  // namespace

std::map<std::string, std::string> core_names(const Record& record, const CoreMapping& mapping) {
  std::map<std::string, std::string> names;
  for (const auto& [key, tensor] : record.tensors) {
    if (key.step != 1 || key.role != Role::kMaster) continue;
    const std::optional<std::string> name = mapping.core_name(key.name);
    if (!name) {
      throw InputError(mapping.where, fmt::format("`reference` has no name for {}", key.name),
                       "add it to `names`, or name its option under `cannot`");
    }
    names[key.name] = *name;
  }
  return names;
}

std::string replay_file(const Record& record, const CoreMapping& mapping) {
  ArrayFile file;
  for (const auto& [name, core_name] : core_names(record, mapping)) {
    const Tensor* weight = record.whole_tensor({1, name, Role::kMaster});
    if (weight == nullptr) continue;  // the core then names it
    file.add(core_name, weight->shape, values_of(*weight));
  }
  for (const PhaseRecord& phase : record.phases) {
    for (const int step : phase.steps) {
      add_input(record, step, "loss_mask", file);
      if (add_input(record, step, "tokens", file) && add_input(record, step, "labels", file))
        continue;
      throw InputError(
          mapping.where,
          fmt::format("`reference` needs the batch of step {}, which the record lacks", step),
          "record `tokens` and `labels` in the role `input`, with their `rows`");
    }
  }
  return file.bytes();
}

}  // namespace fp8check
