// `reference`: the core repeats the run from its first weights and batches, and must agree.
#include <fmt/format.h>

#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/curves.h"
#include "harness/checks/reference/replay.h"

namespace fp8check {
namespace {

// The loss, the gradient norm, and all of the weights that `names` has, under their new names.
Record weights_of(const Record& record, const std::map<std::string, std::string>& names) {
  Record part{.modules = record.modules, .order = record.order, .files = record.files};
  for (const char* metric : {"loss", "grad_norm"}) {
    if (record.metrics.contains(metric)) part.metrics[metric] = record.metrics.at(metric);
  }
  for (const auto& [key, tensor] : record.tensors) {
    const bool is_wanted = key.role == Role::kMaster || key.role == Role::kGrad ||
                           key.role == Role::kUpdated || key.role.source() == Role::kMaster;
    if (is_wanted && names.contains(key.name))
      part.tensors.emplace(TensorKey{key.step, names.at(key.name), key.role}, tensor);
  }
  return part;
}

}  // namespace

CheckSummary check_reference(const CheckInput& input) {
  if (!input.spec.reference) return CheckSummary::not_implied("the case does not ask for it");
  const RepeatByCore& request = *input.spec.reference;
  if (!request.core) {
    return {CheckSummary::Kind::kNoEvidence,
            "",
            request.obstacle,
            "",
            {"the core's second opinion: " + request.obstacle}};
  }
  const FinishedRun* core = input.references.core;
  if (core == nullptr) {
    std::ignore = replay_file(input.record, request.mapping);  // throws the cause, if it is there
    return CheckSummary::no_evidence("the run failed its own checks");
  }
  for (const CheckResult& result : core->own.checks) {
    if (result.status != Status::kFail) continue;
    throw InputError(request.mapping.where,
                     "the core could not repeat the run: " + result.failures.at(0).message,
                     "check `config` and `names` of `reference`");
  }
  std::map<std::string, std::string> same;
  std::map<std::string, std::string> from_core;
  for (const auto& [name, core_name] : core_names(input.record, request.mapping)) {
    same[name] = name;
    from_core[core_name] = name;
  }
  const Record ours = weights_of(input.record, same);
  const Record theirs = weights_of(*core->record, from_core);
  const Limits limits = Limits::exact(input.spec.tolerance);
  Comparison comparison("core", limits, input.findings);
  comparison.metrics(ours.metrics, theirs.metrics, Unmatched::kFails);
  comparison.tensors(ours, theirs);
  draw_beside("core", theirs.metrics, limits, input.verdict.evidence);
  return comparison.conclude(input.verdict.evidence);
}

}  // namespace fp8check
