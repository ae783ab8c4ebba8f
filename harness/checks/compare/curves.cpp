#include "harness/checks/compare/curves.h"

namespace fp8check {
namespace {

constexpr size_t kMostCurvePoints = 200;

Json curve_at(const Json& steps, const Readings& readings) {
  Json values = Json::array();
  for (const Json& step : steps) {
    const auto found = readings.find(step.get<int>());
    values.push_back(found == readings.end() ? Json() : number_to_json(found->second.value));
  }
  return values;
}

}  // namespace

void draw_curves(const Metrics& run, Json& evidence) {
  for (const char* name : {"loss", "grad_norm"}) {
    if (!run.contains(name)) continue;
    const Readings& readings = run.at(name);
    const size_t stride = (readings.size() + kMostCurvePoints - 2) / (kMostCurvePoints - 1);
    Json steps = Json::array();
    size_t index = 0;
    for (const auto& [step, reading] : readings) {
      if (index % stride == 0 || index + 1 == readings.size()) steps.push_back(step);
      ++index;
    }
    evidence["curves"][name] = {{"steps", steps}, {"run", curve_at(steps, readings)}};
  }
}

void draw_beside(const char* other, const Metrics& metrics, const Limits& limits, Json& evidence) {
  if (!evidence.contains("curves")) return;
  for (auto& [name, curve] : evidence["curves"].get_ref<Json::object_t&>()) {
    if (!metrics.contains(name)) continue;
    curve[other] = curve_at(curve["steps"], metrics.at(name));
    const std::optional<Limit> limit = limits.for_metric(name);
    if (limit && !curve.contains("band")) curve["band"] = limit->share();
  }
}

}  // namespace fp8check
