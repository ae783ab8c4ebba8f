#include "optim/buckets.h"

#include <numeric>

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

BucketLayout::BucketLayout(const Config& config, std::deque<Parameter>& parameters) {
  for (const Parameter& parameter : parameters) {
    if (std::ranges::find(groups_, parameter.groups) == groups_.end())
      groups_.push_back(parameter.groups);
  }
  for (const ParameterGroups* groups : groups_) {
    for (const BucketKind kind : {BucketKind::kOrdinary, BucketKind::kFp8, BucketKind::kTied}) {
      std::vector<Parameter*> alike;
      for (auto parameter = parameters.rbegin(); parameter != parameters.rend(); ++parameter) {
        if (parameter->groups == groups && bucket_kind(*parameter) == kind)
          alike.push_back(&*parameter);
      }
      fill_buckets(config, alike);
    }
  }
}

void BucketLayout::fill_buckets(const Config& config, const std::vector<Parameter*>& parameters) {
  std::vector<Parameter*> open;
  int64_t used = 0;
  for (Parameter* parameter : parameters) {
    parameter->bucket = buckets_.size();
    parameter->offset = round_up(used, 64);
    used = parameter->offset + parameter->placement.size();
    open.push_back(parameter);
    if (used >= config.bucket_size) close(config, std::exchange(open, {}), std::exchange(used, 0));
  }
  if (!open.empty()) close(config, std::move(open), used);
}

void BucketLayout::close(const Config& config, std::vector<Parameter*> parameters, int64_t used) {
  const Group& replicas = parameters.front()->groups->replicas;
  const int64_t padded = round_up(used, std::lcm(replicas.size(), 128));
  const Range shard = config.dist_opt ? replicas.share(padded).ranges.front() : Range{0, padded};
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
