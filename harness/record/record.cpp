#include "harness/record/record.h"

#include <algorithm>

namespace fp8check {

const Tensor* Record::whole_tensor(const TensorKey& key) const {
  const auto found = tensors.find(key);
  return found == tensors.end() || found->second.gap ? nullptr : &found->second;
}

std::set<int> Record::captured_steps() const {
  std::set<int> steps;
  for (const auto& [key, tensor] : tensors) steps.insert(steps.end(), key.step);
  return steps;
}

void Record::append(Record later) {
  for (PhaseRecord& phase : later.phases) {
    const auto repeated = [&](int step) { return phase.steps.contains(step); };
    std::erase_if(tensors, [&](const auto& entry) { return repeated(entry.first.step); });
    std::erase_if(statistics, [&](const auto& line) { return repeated(line.tensor.step); });
    for (auto& [name, entries] : quantizers) {
      std::erase_if(entries, [&](const QuantizerEntry& entry) { return repeated(entry.step); });
    }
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
  order.merge(later.order);
  environment.update(later.environment);
  for (const std::string& note : later.notes) {
    if (!is_in(note, notes)) notes.push_back(note);
  }
  files.insert(files.end(), later.files.begin(), later.files.end());
}

std::string source_role(std::string_view role) {
  constexpr std::string_view kColumnwise = "_columnwise";
  constexpr std::string_view kCast = "_fp8";
  if (role.ends_with(kColumnwise)) role.remove_suffix(kColumnwise.size());
  if (role == "fp8") return "master";
  return role.ends_with(kCast) ? std::string(role.substr(0, role.size() - kCast.size())) : "";
}

std::string cast_role(std::string_view source, bool columnwise) {
  const std::string role = source == "master" ? "fp8" : std::string(source) + "_fp8";
  return columnwise ? role + "_columnwise" : role;
}

bool is_transient_role(std::string_view role) {
  const std::string source = source_role(role);
  if (!source.empty()) role = source;
  return role == "activation" || role == "gradient";
}

}  // namespace fp8check
