#include "model/moe/routes.h"

#include <algorithm>
#include <span>

namespace reference {
namespace {

// The choices of a routing group. Its microbatches are consecutive, and tokens count through them.
class Choices {
 public:
  Choices(const Rank& rank, const Tensor& choices)
      : rank_(rank),
        config_(rank.config),
        experts_(choices.const_data_ptr<int64_t>(), choices.numel()),
        slots_per_rank_(choices.numel() / rank.routing.size()),
        reachable_{(rank.routing.rank() - rank.dispatch.rank()) * slots_per_rank_,
                   rank.dispatch.size() * slots_per_rank_},
        first_slots_(choices.size(0)) {
    int64_t slot = 0;
    for (int member = 0; member < rank.routing.size(); ++member) {
      for (const int64_t token : rank.routed_by(member).indices()) {
        first_slots_[microbatch_of(member) * config_.tokens() + token] = slot;
        slot += config_.topk;
      }
    }
  }

  // Backward passes take the segments in reverse, so the first both begins and ends the step.
  void add_segments(int64_t own_expert, const Microbatch& batch, Wave& wave) const {
    const int64_t expert = rank_.first_expert_of(rank_.dispatch.rank()) + own_expert;
    const int64_t microbatches = std::ssize(first_slots_) / config_.tokens();
    const int64_t together = config_.te_scaling ? microbatches : 1;
    for (int64_t first = 0; first < microbatches; first += together) {
      const int64_t ahead = first - microbatch_of(rank_.routing.rank());
      Microbatch part{.index = batch.index + ahead,
                      .first_sample = batch.first_sample + ahead * config_.micro_batch,
                      .is_first = batch.is_first && first == 0,
                      .is_last = batch.is_last && first == 0};
      find_rows(expert, {first * config_.tokens(), together * config_.tokens()}, part, wave);
      wave.segments.push_back({own_expert, std::move(part)});
    }
  }

  std::vector<int64_t> slots_for(int receiver, Range own_experts) const {
    const Range wanted{rank_.first_expert_of(receiver) + own_experts.begin, own_experts.size};
    const auto own = experts_.subspan(rank_.routing.rank() * slots_per_rank_, slots_per_rank_);
    std::vector<int64_t> slots;
    for (int64_t slot = 0; slot < slots_per_rank_; ++slot) {
      if (wanted.contains(own[slot])) slots.push_back(slot);
    }
    return slots;
  }

 private:
  int64_t microbatch_of(int member) const { return member / (config_.tp * config_.cp); }

  void find_rows(int64_t expert, Range tokens, Microbatch& part, Wave& wave) const {
    Extent& rows = part.rows.emplace();
    for (int64_t token = 0; token < tokens.size; ++token) {
      const auto chosen = experts_.subspan(first_slots_[tokens.begin + token], config_.topk);
      const auto found = std::ranges::find(chosen, expert);
      if (found == chosen.end()) continue;
      if (const int64_t slot = &*found - experts_.data(); reachable_.contains(slot)) {
        rows.append({rows.global, 1});
        wave.sources.push_back(slot - reachable_.begin);
      }
      ++rows.global;
      part.routed.push_back(token);
    }
  }

  const Rank& rank_;
  const Config& config_;
  std::span<const int64_t> experts_;  // by slot
  int64_t slots_per_rank_;
  Range reachable_;                   // the slots of this rank's dispatch group
  std::vector<int64_t> first_slots_;  // by token
};

}  // namespace

std::vector<Wave> plan_waves(const Rank& rank, const Tensor& choices, const Microbatch& batch,
                             int64_t experts_per_wave) {
  const Choices all(rank, choices);
  std::vector<Wave> waves;
  for (int64_t first = 0; first < rank.config.own_experts(); first += experts_per_wave) {
    Wave& wave = waves.emplace_back();
    for (int64_t expert = first; expert < first + experts_per_wave; ++expert)
      all.add_segments(expert, batch, wave);
    for (int receiver = 0; receiver < rank.dispatch.size(); ++receiver)
      wave.sent.push_back(all.slots_for(receiver, {first, experts_per_wave}));
  }
  return waves;
}

}  // namespace reference
