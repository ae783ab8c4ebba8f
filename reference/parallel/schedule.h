#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

namespace reference {

// One microbatch going through one block of layers. Stage s holds the blocks s, s + stages, ...
struct Action {
  bool is_forward = true;
  int64_t block = 0;
  int64_t microbatch = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees the 0 of the implicit comparison
  auto operator<=>(const Action&) const = default;
};

struct PipelineShape {
  int64_t stages = 1;
  int64_t chunks = 1;  // blocks per stage; above 1, the schedule is interleaved
  int64_t microbatches = 1;

  int64_t blocks() const { return stages * chunks; }
};

// Megatron's 1F1B order for one stage.
std::vector<Action> order_of_stage(const PipelineShape& shape, int64_t stage, bool forward_only);

// The action that needs the output of `action` from the pipeline, if any.
std::optional<Action> consumer_of(const Action& action, const PipelineShape& shape);

// [tick][stage]: each stage takes its next action at the first tick after its input was made.
// Stages exchange a tick's outputs at its end. As all follow one table, every send meets its
// receive and no order of waits can deadlock.
using Timetable = std::vector<std::vector<std::optional<Action>>>;
Timetable make_timetable(const PipelineShape& shape, bool forward_only);

}  // namespace reference
