#include "harness/checks/compare/summary.h"

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/difference.h"

namespace fp8check {

std::set<int> RunSummary::captured_steps() const {
  std::set<int> steps;
  for (const auto& [key, tensor] : tensors) steps.insert(key.step);
  return steps;
}

Metrics without_overflows(Metrics metrics, const std::set<int>& skipped) {
  if (const auto norms = metrics.find("grad_norm"); norms != metrics.end()) {
    for (const int step : skipped) norms->second.erase(step);
    if (norms->second.empty()) metrics.erase(norms);
  }
  return metrics;
}

RunSummary summarize(const Record& record, const std::set<int>& steps) {
  RunSummary summary{without_overflows(record.metrics, record.skipped), record.evaluations};
  // Only then does a run have them whatever its `capture`.
  const bool has_updated = std::ranges::any_of(
      record.tensors, [](const auto& entry) { return entry.first.role == Role::kUpdated; });
  for (const auto& [key, tensor] : record.tensors) {
    if (!steps.contains(key.step) || tensor.gap || key.microbatch >= 0) continue;
    if (key.role == Role::kMaster ||
        (key.role == Role::kGrad && !record.skipped.contains(key.step)) ||
        (key.role == Role::kBuffer && !tensor.description.local && std::isfinite(tensor.norm))) {
      summary.tensors[key].norm = tensor.norm;
    }
    if (key.role.source() == Role::kMaster) summary.tensors[key].digest = fp8_digest(tensor);
    if (key.role != Role::kMaster || !has_updated || steps.contains(key.step + 1)) continue;
    if (const Tensor* updated = record.master_after(key.step, key.name)) {
      summary.tensors[key.in_role(Role::kUpdated)].norm = updated->norm;
    }
  }
  return summary;
}

}  // namespace fp8check
