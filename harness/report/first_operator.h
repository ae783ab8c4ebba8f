// Where in the step a failure starts, as the results keep it and the reports word it.
#pragma once

#include <set>
#include <string>

#include "harness/report/results.h"

namespace fp8check {

struct FirstOperator {
  // Each has a row in first_operator.cpp.
  enum class Site : uint8_t {
    kNone,
    kModule,
    kBetween,  // in the module's own code, between two that it calls
    kCast,
    kInput,
    kSaved,
    kPipeline,
    kLoss,
    kWeightGradient,  // made or reduced wrongly; the trace cannot tell which
    kReduction,
    kState,
  };

  Site site = Site::kNone;
  std::string module;  // empty for the whole model
  std::string pass;    // "forward", "recompute", "backward" or "update"
  int step = 1;
  std::set<int> ranks;
  std::string against;    // "baseline" or "twin"; empty where no other run was needed
  std::string called_at;  // "file:line"
  std::string defined_at;
  Strings lines;  // what was seen

  // As the field `first_operator` of a verdict's evidence.
  void store_in(Json& evidence) const;
};

// What the reports print of it; empty for a case that has none.
std::string first_operator_text(const CaseResult& result);

}  // namespace fp8check
