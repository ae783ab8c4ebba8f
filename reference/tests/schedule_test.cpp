#include "parallel/schedule.h"

#include "tests/support.h"

namespace reference {
namespace {

std::string spelled(const std::vector<Action>& order) {
  std::string text;
  for (const Action& action : order)
    text += concat(action.is_forward ? "F" : "B", action.block, ".", action.microbatch, " ");
  return text;
}

TEST(Schedule, FollowsOneForwardOneBackward) {
  EXPECT_EQ(spelled(order_of_stage({2, 1, 3}, 0, false)), "F0.0 F0.1 B0.0 F0.2 B0.1 B0.2 ");
  EXPECT_EQ(spelled(order_of_stage({2, 1, 3}, 1, false)), "F1.0 B1.0 F1.1 B1.1 F1.2 B1.2 ");
  EXPECT_EQ(spelled(order_of_stage({2, 2, 2}, 1, false)),
            "F1.0 F1.1 F3.0 B3.0 F3.1 B3.1 B1.0 B1.1 ");
}

void expect_complete(const PipelineShape& shape, bool forward_only) {
  std::map<Action, size_t> ticks;
  const Timetable table = make_timetable(shape, forward_only);
  for (size_t tick = 0; tick < table.size(); ++tick) {
    for (const auto& action : table[tick]) {
      if (action) ticks[*action] = tick;
    }
  }
  ASSERT_EQ(std::ssize(ticks), shape.blocks() * shape.microbatches * (forward_only ? 1 : 2));
  for (const auto& [action, tick] : ticks) {
    const auto consumer = consumer_of(action, shape);
    EXPECT_TRUE(!consumer || ticks.at(*consumer) > tick);
    EXPECT_TRUE(action.is_forward || ticks.at({true, action.block, action.microbatch}) < tick);
  }
}

TEST(Schedule, RunsEveryActionAfterItsInputs) {
  for (int64_t stages = 1; stages <= 6; ++stages) {
    for (int64_t count = 1; count <= 5; ++count) {
      for (const bool forward_only : {false, true}) {
        expect_complete({stages, 1, count}, forward_only);
        for (int64_t chunks = 2; chunks <= 4; ++chunks)
          expect_complete({stages, chunks, count * stages}, forward_only);
      }
    }
  }
}

}  // namespace
}  // namespace reference
