#include "parallel/schedule.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace reference {
namespace {

// Microbatches go in groups of `stages`; a group passes through one chunk after another.
Action nth_action(const PipelineShape& shape, int64_t stage, bool is_forward, int64_t n) {
  int64_t chunk = n / shape.stages % shape.chunks;
  if (!is_forward) chunk = shape.chunks - 1 - chunk;
  return {is_forward, chunk * shape.stages + stage,
          n / shape.blocks() * shape.stages + n % shape.stages};
}

int64_t warm_up_forwards(const PipelineShape& shape, int64_t stage) {
  const int64_t later_stages = shape.stages - stage - 1;
  return shape.chunks == 1 ? later_stages : 2 * later_stages + (shape.chunks - 1) * shape.stages;
}

}  // namespace

std::vector<Action> order_of_stage(const PipelineShape& shape, int64_t stage, bool forward_only) {
  const int64_t total = shape.microbatches * shape.chunks;
  const int64_t lead = std::min(warm_up_forwards(shape, stage), total);
  std::vector<Action> order;
  for (int64_t n = 0; n < total + lead; ++n) {
    if (n < total) order.push_back(nth_action(shape, stage, true, n));
    if (n >= lead && !forward_only) order.push_back(nth_action(shape, stage, false, n - lead));
  }
  return order;
}

std::optional<Action> consumer_of(const Action& action, const PipelineShape& shape) {
  const int64_t block = action.block + (action.is_forward ? 1 : -1);
  if (block < 0 || block == shape.blocks()) return std::nullopt;
  return Action{action.is_forward, block, action.microbatch};
}

Timetable make_timetable(const PipelineShape& shape, bool forward_only) {
  std::vector<std::vector<Action>> remaining;  // by stage, the next action last
  for (int64_t stage = 0; stage < shape.stages; ++stage) {
    remaining.push_back(order_of_stage(shape, stage, forward_only));
    std::ranges::reverse(remaining.back());
  }
  std::set<Action> has_input;
  for (int64_t microbatch = 0; microbatch < shape.microbatches; ++microbatch) {
    has_input.insert({true, 0, microbatch});
    has_input.insert({false, shape.blocks() - 1, microbatch});
  }
  Timetable table;
  while (std::ranges::any_of(remaining, [](const auto& actions) { return !actions.empty(); })) {
    auto& tick = table.emplace_back(shape.stages);
    std::vector<Action> taken;
    for (int64_t stage = 0; stage < shape.stages; ++stage) {
      std::vector<Action>& actions = remaining[stage];
      if (actions.empty() || !has_input.contains(actions.back())) continue;
      tick[stage] = taken.emplace_back(actions.back());
      actions.pop_back();
    }
    if (taken.empty()) fail("the pipeline schedule is stuck at tick ", table.size());
    for (const Action& action : taken) {
      if (const auto consumer = consumer_of(action, shape)) has_input.insert(*consumer);
    }
  }
  return table;
}

}  // namespace reference
