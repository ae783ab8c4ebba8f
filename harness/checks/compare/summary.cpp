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
    if (key.role == "master" || key.role == "grad") summary.tensors[key].norm = tensor.norm;
    if (source_role(key.role) == "master") summary.tensors[key].digest = fp8_digest(tensor);
  }
  return summary;
}

}  // namespace fp8check
