#pragma once

#include <deque>
#include <vector>

#include "model/parameter.h"

namespace reference {

// Parameters that are reduced and gathered as one flat buffer.
struct Bucket {
  std::vector<Parameter*> parameters;
  Range range;  // in the buffer of all buckets
  Range owned;  // in the optimizer's flat state: a DP rank's shard, or all without dist_opt

  bool is_fp8() const { return parameters.front()->stored_by != nullptr; }
};

// The part of one parameter that this rank's optimizer owns. It may be empty.
struct Fragment {
  Tensor in(const Tensor& flat_state) const {
    return dense::view(flat_state, {elements.size}, offset);
  }

  Parameter* parameter;
  Range elements;  // of the flattened local parameter
  int64_t offset;  // in the optimizer's flat state
};

// Megatron's layout. Parameters go in reverse order, as their gradients come, each aligned to 64
// elements. A bucket closes once it has bucket_size, is padded to a multiple of lcm(dp, 128), and
// is cut into equal shards with no regard to where parameters end.
class BucketLayout {
 public:
  // Sets each parameter's bucket and offset.
  BucketLayout(Rank& rank, std::deque<Parameter>& parameters);

  const std::vector<Bucket>& buckets() const { return buckets_; }
  const std::vector<Fragment>& fragments() const { return fragments_; }  // one per parameter
  int64_t size() const { return buckets_.back().range.end(); }
  int64_t owned_size() const { return buckets_.back().owned.end(); }

 private:
  void close(std::vector<Parameter*> parameters, int64_t used, Rank& rank);

  std::vector<Bucket> buckets_;
  std::vector<Fragment> fragments_;
};

// Of all ranks that own the same elements of the parameter, this holds on exactly one.
inline bool is_first_holder(const Rank& rank, const Parameter& parameter) {
  return !parameter.is_copy && (parameter.placement.is_split() || rank.tp.rank() == 0) &&
         (rank.config.dist_opt || rank.dp.rank() == 0);
}

inline Tensor slice_of(const Tensor& flat, Range range) {
  return dense::view(flat, {range.size}, range.begin);
}

// The parameter's place in a flat tensor that holds its bucket.
inline Tensor view_of(const Tensor& bucket, const Parameter& parameter) {
  return dense::view(bucket, parameter.shape(), parameter.offset);
}

}  // namespace reference
