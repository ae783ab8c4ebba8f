#include "harness/checks/update/sample_faults.h"

#include <fmt/format.h>

namespace fp8check {

bool SampleFaults::begin_sample(const UpdateSample& sample, int rank) {
  const auto master = facts_.masters.find(*sample.name);
  if (master != facts_.masters.end() && sample.index >= master->second->whole_count()) {
    add_for_weight(*sample.name, Role::kUpdated, rank,
                   fmt::format("the `update` line samples element {}, but the weight has {}",
                               sample.index, with_commas(master->second->whole_count())));
    return false;
  }
  sample_ = sample;
  rank_ = rank;
  sampled_[*sample.name].insert(sample.index);
  return true;
}

std::string SampleFaults::position_of(const std::string& name, int64_t index) const {
  const auto master = facts_.masters.find(name);
  return master != facts_.masters.end() ? position_text(master->second->whole_shape(), index)
                                        : fmt::format("element {}", index);
}

void SampleFaults::count(bool holds, bool by_majority, const Role& role,
                         const std::function<SampleFault()>& describe) {
  if (by_majority) majority_ += holds ? -1 : 1;
  if (holds) return;
  SampleFault fault = describe();
  Tally& tally = tallies_[{step_, *sample_.name, role}];
  if (tally.wrong.empty() || (tally.by_majority && !by_majority)) {
    fault.values =
        fmt::format("first at {}: {}", position_of(*sample_.name, sample_.index), fault.values);
    tally = {fault, rank_, by_majority};
  }
  if (fault.what == tally.first.what) tally.wrong.insert(sample_.index);
}

void SampleFaults::require(bool holds, const Role& role, std::string_view what, double value,
                           double expected, std::string_view hint) {
  if (holds) return;
  count(false, false, role, [&] {
    return SampleFault{std::string(what), fmt::format("{}, expected {}", value, expected),
                       std::string(hint)};
  });
}

void SampleFaults::add_for_weight(const std::string& name, const Role& role,
                                  std::optional<int> rank, const std::string& message) {
  const TensorKey key{step_, name, role};
  if (reported_.insert(key).second) facts_.input.findings.add(key, rank, message);
}

void SampleFaults::report() {
  for (const auto& [key, tally] : tallies_) {
    if (tally.by_majority && majority_ <= 0) continue;
    const SampleFault& fault = tally.first;
    add_for_weight(key.name, key.role, tally.rank,
                   fmt::format("{} of {} sampled values {}\n{}{}{}", tally.wrong.size(),
                               sampled_.at(key.name).size(), fault.what, fault.values,
                               fault.hint.empty() ? "" : "\n", fault.hint));
  }
}

std::string settings_text(const OptimizerGroup& group) {
  Strings parts;
  for (const auto& [name, value] : group.settings)
    parts.push_back(fmt::format("{} {}", name, value));
  if (group.count) parts.push_back(fmt::format("count {}", *group.count));
  return parts.empty() ? group.algorithm
                       : fmt::format("{} with {}", group.algorithm, join(parts, ", "));
}

}  // namespace fp8check
