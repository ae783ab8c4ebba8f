#include "harness/record/record.h"

#include <algorithm>
#include <cmath>

namespace fp8check {

const Tensor* Record::whole_tensor(const TensorKey& key) const {
  const auto found = tensors.find(key);
  return found == tensors.end() || found->second.gap ? nullptr : &found->second;
}

const Tensor* Record::master_after(int step, const std::string& name) const {
  const Tensor* updated = whole_tensor({step, name, Role::kUpdated});
  return updated != nullptr ? updated : whole_tensor({step + 1, name, Role::kMaster});
}

Description Record::describe(const TensorKey& key) const {
  const auto found = tensors.find(key);
  Description description =
      found != tensors.end() ? found->second.description : default_description(key.name, key.role);
  if (found == tensors.end() && modules.contains(key.name)) {
    description.module = modules.at(key.name);
  }
  if (!description.order) {
    // A quantizer may have no tensor of its own name, but its module has others.
    for (const std::string& name : {key.name, description.module}) {
      if (!description.order && order.contains(name)) description.order = order.at(name);
    }
  }
  return description;
}

bool Record::overflowed(const TensorKey& key) const {
  return skipped.contains(key.step) && describe(key).stage == Stage::kBackward;
}

bool Record::excuses_non_finite(const TensorKey& key, const Tensor& tensor) const {
  const Description& description = tensor.description;
  if (key.role == Role::kInitial) return true;  // it may never have been written
  // A mask holds infinities, and a buffer may hold NaN for "not yet set".
  if (description.kind == TensorKind::kBuffer) return true;
  if (description.kind == TensorKind::kInput) return !std::isnan(tensor.largest);
  return overflowed(key);
}

std::set<int> Record::captured_steps() const {
  std::set<int> steps;
  for (const auto& [key, tensor] : tensors) {
    // These may come at any step.
    if (key.role == Role::kInitial || key.role == Role::kInput) continue;
    steps.insert(steps.end(), key.step);
  }
  return steps;
}

std::optional<int> Record::microbatch_count(int step) const {
  if (microbatches.contains(step)) return microbatches.at(step);
  int count = 0;
  for (auto at = tensors.lower_bound({step}); at != tensors.end() && at->first.step == step; ++at) {
    if (at->first.role.traits().presence == Presence::kOwnRun) continue;  // numbered in its own way
    count = std::max(count, at->first.microbatch + 1);
  }
  return count > 0 ? std::optional(count) : std::nullopt;
}

int Record::first_update() const {
  int step = 1;
  while (skipped.contains(step)) ++step;
  return step;
}

int Record::first_other_skip(const Record& other) const {
  std::vector<int> steps;
  std::ranges::set_symmetric_difference(skipped, other.skipped, std::back_inserter(steps));
  return steps.empty() ? INT32_MAX : steps.front();
}

void Record::append(Record later) {
  for (PhaseRecord& phase : later.phases) {
    const auto repeated = [&](int step) { return phase.steps.contains(step); };
    std::erase_if(tensors, [&](const auto& entry) { return repeated(entry.first.step); });
    std::erase_if(statistics, [&](const auto& line) { return repeated(line.tensor.step); });
    std::erase_if(gemms, [&](const GemmSample& sample) { return repeated(sample.step); });
    for (auto& [name, entries] : quantizers) {
      std::erase_if(entries, [&](const QuantizerEntry& entry) { return repeated(entry.step); });
    }
    std::erase_if(skipped, repeated);
    skipped.insert(phase.skipped.begin(), phase.skipped.end());
    overlay(phase.metrics, metrics);
    overlay(phase.evaluations, evaluations);
    phases.push_back(std::move(phase));
  }
  from_reader = later.from_reader;
  tensors.merge(later.tensors);
  for (const auto& [name, added] : later.quantizers) {
    QuantizerEntries& entries = quantizers[name];
    entries.insert(entries.end(), added.begin(), added.end());
    std::stable_sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) {
      return std::pair(a.step, a.turn) < std::pair(b.step, b.turn);
    });
  }
  statistics.insert(statistics.end(), later.statistics.begin(), later.statistics.end());
  gemms.insert(gemms.end(), later.gemms.begin(), later.gemms.end());
  later.microbatches.merge(microbatches);
  microbatches = std::move(later.microbatches);
  later.samples.merge(samples);
  samples = std::move(later.samples);
  modules.merge(later.modules);
  order.merge(later.order);
  environment.update(later.environment);
  for (const std::string& note : later.notes) {
    if (!is_in(note, notes)) notes.push_back(note);
  }
  files.insert(files.end(), later.files.begin(), later.files.end());
}

}  // namespace fp8check
