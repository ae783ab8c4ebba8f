// Where a microbatch's tokens go. A slot is one choice of one token: token * topk + choice.
#pragma once

#include "model/pass.h"

namespace reference {

// The rows that one expert casts as one matrix: the tokens of one microbatch that chose it, in the
// order that one rank would give them. Its replicas may hold some of those rows. So an expert's
// scales do not depend on the layout, except that with te_scaling all that it got is one segment.
struct Segment {
  int64_t expert;  // among the rank's own
  Microbatch batch;

  int64_t size() const { return batch.rows->local(); }
};

// One exchange of tokens, for some of each rank's experts.
struct Wave {
  std::vector<Segment> segments;
  std::vector<int64_t> sources;  // the slot of each of their rows, counted over the dispatch group
  std::vector<std::vector<int64_t>> sent;  // by rank of that group: this rank's slots that go there
};

// `choices` is [routing group's ranks * tokens, topk], on the host.
std::vector<Wave> plan_waves(const Rank& rank, const Tensor& choices, const Microbatch& batch,
                             int64_t experts_per_wave);

}  // namespace reference
