#pragma once

#include <map>
#include <vector>

#include "model/state.h"
#include "train/record.h"

namespace reference {

// What went in and out of each module in the step that FP8CHECK_TRACE_STEP names, as the `trace`
// lines of docs/record.md. The harness asks for it only after a failure.
class Trace : public Observer {
 public:
  Trace(Rank& rank, Record& record);

  void begin_step(int64_t step) { is_active_ = step == wanted_step_; }
  void finish_step();

  void on_flow(const std::string& module, Flow flow, const Tensor& values,
               const Pass& pass) override;
  void on_gradient(const Parameter& parameter, const Tensor& gradient) override;

 private:
  std::vector<int64_t> tokens_of(const Tensor& values, const Microbatch& batch) const;

  Rank& rank_;
  Record& record_;
  int64_t wanted_step_;
  int64_t every_;  // of so many tokens, one is kept
  bool is_active_ = false;
  std::map<const Parameter*, Tensor> gradients_;  // summed over this rank's microbatches
};

}  // namespace reference
