#pragma once

#include <functional>
#include <map>

#include "parallel/rank.h"
#include "parallel/schedule.h"

namespace reference {

// Takes one stage through the timetable, and moves activations and gradients between the stages.
class Pipeline {
 public:
  // The input is undefined at the two ends of the model, and the output is ignored there.
  using Compute = std::function<Tensor(const Action&, const Tensor& input)>;

  Pipeline(Rank& rank, bool forward_only);

  void run(const Compute& compute);

 private:
  struct Delivery {
    Tensor tensor;
    size_t exchange;
  };

  Tensor take_input(const Action& action);
  void exchange(const std::vector<std::optional<Action>>& tick, const Tensor& output);

  Rank& rank_;
  PipelineShape shape_;
  Timetable timetable_;
  std::map<Action, Delivery> inbox_;
  std::vector<Pending> exchanges_;
};

}  // namespace reference
