#include "harness/run/follow_up.h"

#include <algorithm>

#include "harness/checks/reference/replay.h"

namespace fp8check {
namespace {

std::optional<RunSpec> repeat_by_core(const FinishedRun& finished) {
  const std::optional<RepeatByCore>& request = finished.spec.reference;
  if (!request || !request->core) return std::nullopt;
  const Path replay = finished.outcome.folder / "scratch" / "replay.safetensors";
  try {
    write_file(replay, replay_file(*finished.record, request->mapping));
  } catch (const InputError&) {  // the check meets it again, and reports it
    return std::nullopt;
  }
  RunSpec spec = *request->core;
  for (PhaseSpec& phase : spec.phases) phase.config["replay"] = replay.string();
  return spec;
}

std::optional<RunSpec> baseline_with_routes(const PlannedRun& planned,
                                            const FinishedRun& finished) {
  const auto holds_routes = [](const auto& entry) {
    return entry.first.name.ends_with(".router_logits");
  };
  if (!planned.noisy_baseline || std::ranges::none_of(finished.record->tensors, holds_routes))
    return std::nullopt;
  RunSpec spec = *planned.noisy_baseline;
  spec.id = finished.spec.id + " (baseline with its routes)";
  spec.phases.front().routes = finished.outcome.phases.front().out;
  return spec;
}

}  // namespace

bool follow_up(const PlannedRun& planned, FinishedRun& finished, const Launch& launch) {
  if (!finished.own.passed()) return true;
  const auto add = [&](const std::optional<RunSpec>& spec, std::shared_ptr<const FinishedRun>& to) {
    if (!spec) return true;
    std::optional<FinishedRun> next = launch(*spec);
    if (next) to = std::make_shared<FinishedRun>(*std::move(next));
    return to != nullptr;
  };
  return add(repeat_by_core(finished), finished.core) &&
         add(baseline_with_routes(planned, finished), finished.routed_baseline);
}

}  // namespace fp8check
