#include "harness/report/blame/symptom.h"

#include <algorithm>
#include <cmath>

#include "harness/checks/completed/crash.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

// From what the page draws. Throws Json::exception where that lacks it.
double relative_error(const Failure& failure, const Json& evidence) {
  const auto at_step = [&](const Json& steps, const Json& values) {
    const auto index = std::find(steps.begin(), steps.end(), failure.step.value_or(0));
    return number_from_json(values.at(index - steps.begin())).value_or(NAN);
  };
  if (failure.tensor.empty()) {
    const Json& curve = evidence.at("curves").at(failure.role);
    const Json& steps = curve.at("steps");
    return std::abs(at_step(steps, curve.at("run")) / at_step(steps, curve.at(failure.check)) - 1);
  }
  const Json& map = evidence.at("divergence");
  for (const Json& row : map.at("rows")) {
    if (row.at("tensor") == failure.tensor && row.at("role") == failure.role)
      return at_step(map.at("steps"), row.at("error"));
  }
  return NAN;
}

std::optional<int> size_class(const Failure& failure, const Json& evidence) {
  if (!evidence.contains(failure.tensor.empty() ? "curves" : "divergence")) return std::nullopt;
  try {
    const double error = relative_error(failure, evidence);
    if (std::isnormal(error)) return static_cast<int>(std::lround(std::log10(std::abs(error)) / 3));
  } catch (const Json::exception&) {
    return std::nullopt;
  }
  return std::nullopt;
}

std::optional<Symptom> remembered_symptom(const Json& evidence) {
  if (!evidence.contains("symptom")) return std::nullopt;
  try {
    const Json& kept = evidence["symptom"];
    Symptom symptom{kept.at("check"), kept.at("step"), kept.at("place")};
    if (kept.contains("size")) symptom.size = kept["size"].get<int>();
    return symptom;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

Symptom symptom_of(const CaseResult& result) {
  const Json& evidence = result.verdict.evidence;
  if (const std::optional<Symptom> kept = remembered_symptom(evidence)) return *kept;
  const Failure failure = leading_failure(result);
  Strings parts = split(failure.tensor, '.');
  std::erase_if(parts, [](const std::string& part) { return parse_integer(part).has_value(); });
  return {failure.check, failure.step.value_or(0),
          std::string(trim(join(parts, ".") + " " + failure.role)), size_class(failure, evidence)};
}

std::string words_of(const Failure& failure) {
  return without_numbers(split(failure.message, '\n')[0]);
}

bool break_one_rule(const Failure& a, const Failure& b) {
  return a.role == b.role || words_of(a) == words_of(b);
}

void remember_symptom(const Symptom& symptom, CaseResult& result) {
  Json& kept = result.verdict.evidence["symptom"];
  kept = {{"check", symptom.check}, {"step", symptom.step}, {"place", symptom.place}};
  if (symptom.size) kept["size"] = *symptom.size;
}

}  // namespace fp8check
