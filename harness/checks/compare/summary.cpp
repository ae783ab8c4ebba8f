#include "harness/checks/compare/summary.h"

#include "harness/checks/compare/difference.h"

namespace fp8check {

std::set<int> RunSummary::captured_steps() const {
  std::set<int> steps;
  for (const auto& [key, tensor] : tensors) steps.insert(key.step);
  return steps;
}

RunSummary summarize(const Record& record, const std::set<int>& steps) {
  RunSummary summary{record.metrics, record.evaluations};
  for (const auto& [key, tensor] : record.tensors) {
    if (!steps.contains(key.step) || tensor.gap || key.microbatch >= 0) continue;
    if (key.role == Role::kGrad && record.skipped.contains(key.step)) continue;
    if (key.role == Role::kMaster || key.role == Role::kGrad)
      summary.tensors[key].norm = tensor.norm;
    if (key.role.source() == Role::kMaster) summary.tensors[key].digest = fp8_digest(tensor);
  }
  return summary;
}

}  // namespace fp8check
