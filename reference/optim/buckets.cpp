#include "optim/buckets.h"

#include <numeric>

#include "base/integers.h"

namespace reference {
namespace {

// Kinds never share a bucket. FP8 weights travel as bytes. A tied weight is alone, so that its
// shards line up on the two stages.
enum class BucketKind { kOrdinary, kFp8, kTied };

BucketKind bucket_kind(const Parameter& parameter) {
  if (parameter.is_tied) return BucketKind::kTied;
  return parameter.stored_by ? BucketKind::kFp8 : BucketKind::kOrdinary;
}

}  // namespace

BucketLayout::BucketLayout(Rank& rank, std::deque<Parameter>& parameters) {
  for (const BucketKind kind : {BucketKind::kOrdinary, BucketKind::kFp8, BucketKind::kTied}) {
    std::vector<Parameter*> open;
    int64_t used = 0;
    for (auto parameter = parameters.rbegin(); parameter != parameters.rend(); ++parameter) {
      if (bucket_kind(*parameter) != kind) continue;
      parameter->bucket = buckets_.size();
      parameter->offset = round_up(used, 64);
      used = parameter->offset + parameter->placement.size();
      open.push_back(&*parameter);
      if (used >= rank.config.bucket_size)
        close(std::exchange(open, {}), std::exchange(used, 0), rank);
    }
    if (!open.empty()) close(std::move(open), used, rank);
  }
}

void BucketLayout::close(std::vector<Parameter*> parameters, int64_t used, Rank& rank) {
  const int64_t padded = round_up(used, std::lcm(rank.dp.size(), 128));
  const int64_t share = padded / rank.dp.size();
  const Range shard =
      rank.config.dist_opt ? Range{rank.dp.rank() * share, share} : Range{0, padded};
  const Range range{buckets_.empty() ? 0 : size(), padded};
  const Range owned{buckets_.empty() ? 0 : owned_size(), shard.size};
  for (Parameter* parameter : parameters) {
    const Range held = intersect({parameter->offset, parameter->placement.size()}, shard);
    if (held.size == 0) {
      fragments_.push_back({parameter, {}, owned.begin});
    } else {
      fragments_.push_back({parameter,
                            {held.begin - parameter->offset, held.size},
                            owned.begin + held.begin - shard.begin});
    }
  }
  buckets_.push_back({std::move(parameters), range, owned});
}

}  // namespace reference
