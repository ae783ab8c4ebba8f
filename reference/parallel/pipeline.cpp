#include "parallel/pipeline.h"

#include <array>

#include "base/error.h"

namespace reference {

Pipeline::Pipeline(Rank& rank, bool forward_only)
    : rank_(rank),
      shape_{rank.config.pp, rank.config.vpp, rank.config.microbatches()},
      timetable_(make_timetable(shape_, forward_only)) {}

void Pipeline::run(const Compute& compute) {
  for (const auto& tick : timetable_) {
    Tensor output;
    if (const std::optional<Action>& action = tick[rank_.pp.rank()]) {
      if (action->block >= shape_.stages) rank_.features.count("vpp");
      output = compute(*action, take_input(*action));
    }
    exchange(tick, output);
  }
  for (Pending& pending : exchanges_) pending.wait();
  exchanges_.clear();
}

Tensor Pipeline::take_input(const Action& action) {
  auto delivery = inbox_.extract(action);
  if (!delivery) return {};
  exchanges_[delivery.mapped().exchange].wait();
  return delivery.mapped().tensor;
}

// Without overlap, all of a tick's messages go as one batch. With it, each direction has its own
// group, so that waiting for a gradient does not wait for the activation just sent.
void Pipeline::exchange(const std::vector<std::optional<Action>>& tick, const Tensor& output) {
  const char* overlap = rank_.overlap(Overlap::kP2p);
  const int self = rank_.pp.rank();
  std::array<std::vector<Message>, 2> batches;
  for (int sender = 0; sender < shape_.stages; ++sender) {
    const std::optional<Action>& produced = tick[sender];
    const auto consumer = produced ? consumer_of(*produced, shape_) : std::nullopt;
    if (!consumer) continue;
    const auto receiver = static_cast<int>(consumer->block % shape_.stages);
    if (sender != self && receiver != self) continue;
    const size_t batch = overlap && !consumer->is_forward ? 1 : 0;
    const std::string label =
        concat(consumer->is_forward ? "activation" : "gradient", " of microbatch ",
               consumer->microbatch, " for block ", consumer->block);
    if (sender == self) {
      batches[batch].push_back({true, receiver, label, output});
    } else {
      const Tensor buffer = at::empty({rank_.own_tokens().local(), rank_.config.hidden},
                                      rank_.numerics.options(rank_.numerics.model));
      batches[batch].push_back({false, sender, label, buffer});
      inbox_[*consumer] = {buffer, exchanges_.size() + batch};
    }
  }
  exchanges_.push_back(rank_.pp.start_exchange(batches[0], overlap));
  exchanges_.push_back(rank_.pp_return.start_exchange(batches[1], overlap));
}

}  // namespace reference
