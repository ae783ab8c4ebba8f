// A manifest's `optimizer`: the AdamW that the requested config implies.
#pragma once

#include "harness/base/json.h"

namespace fp8check {

struct Optimizer {
  // InputError at `where` for a field that makes no sense.
  Optimizer(const Json& fields, const Location& where);

  double lr;  // at the steps that report no metric `lr`
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  bool decays_vectors;
  double clip;        // 0: none
  int restart_after;  // the step after which the moments start from zero again; 0: none
};

}  // namespace fp8check
