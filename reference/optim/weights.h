#pragma once

#include "optim/fragment_cast.h"

namespace reference {

// Brings the masters to the layers. Each rank stages its shard of a bucket, in the model's type or
// as FP8 codes; the shards are gathered; and the result is installed in the parameters.
class Weights {
 public:
  // Points each parameter's `value` into its bucket.
  Weights(Rank& rank, const BucketLayout& layout, const AmaxHistory& history);

  // Stages new masters. With overlap, the gathers are left to the next forward pass.
  void publish(const Tensor& masters);

  // Waits for the parameter's bucket, and with overlap starts on the next of the same groups.
  void require(const Parameter& parameter);

  // Leaves nothing staged or in flight.
  void synchronize();

 private:
  enum class Status { kStaged, kInFlight, kInstalled };

  struct Slot {
    Tensor staged;    // [copies, shard]; an FP8 bucket has a second copy if the orientations differ
    Tensor gathered;  // [ranks * copies, shard]
    std::vector<FragmentCast> casts;
    Status status = Status::kInstalled;
    Pending gather;
  };

  void start(size_t bucket, const char* overlap);
  void install(size_t bucket);
  void install_fp8(const Slot& slot);

  Rank& rank_;
  const BucketLayout& layout_;
  const AmaxHistory& history_;
  const char* overlap_;
  std::vector<Slot> slots_;    // by bucket
  std::vector<size_t> order_;  // buckets, as the forward pass first needs them
};

}  // namespace reference
