#pragma once

#include <deque>
#include <vector>

#include "model/parameter.h"

namespace reference {

// Parameters of the same groups, which are reduced and gathered as one flat buffer.
struct Bucket {
  std::vector<Parameter*> parameters;
  Range range;  // in the buffer of all buckets
  Range owned;  // in the optimizer's flat state: one replica's shard, or all without dist_opt

  Group& replicas() const { return parameters.front()->groups->replicas; }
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
// elements. A bucket closes once it has bucket_size, is padded to a multiple of lcm(replicas, 128),
// and is cut into equal shards with no regard to where parameters end.
class BucketLayout {
 public:
  // Sets each parameter's bucket and offset.
  BucketLayout(const Config& config, std::deque<Parameter>& parameters);

  const std::vector<Bucket>& buckets() const { return buckets_; }
  const std::vector<Fragment>& fragments() const { return fragments_; }  // one per parameter
  const std::vector<const ParameterGroups*>& groups() const { return groups_; }  // each once
  int64_t size() const { return buckets_.back().range.end(); }
  int64_t owned_size() const { return buckets_.back().owned.end(); }

 private:
  void fill_buckets(const Config& config, const std::vector<Parameter*>& parameters);
  void close(const Config& config, std::vector<Parameter*> parameters, int64_t used);

  std::vector<const ParameterGroups*> groups_;
  std::vector<Bucket> buckets_;
  std::vector<Fragment> fragments_;
};

// Of all ranks that own the same elements of the parameter, this holds on exactly one.
inline bool is_first_holder(const Config& config, const Parameter& parameter) {
  const ParameterGroups& groups = *parameter.groups;
  return !parameter.is_copy && (parameter.placement.is_split() || groups.tp.rank() == 0) &&
         (config.dist_opt || groups.replicas.rank() == 0);
}

inline Tensor slice_of(const Tensor& flat, Range range) {
  return dense::view(flat, {range.size}, range.begin);
}

// The parameter's place in a flat tensor that holds its bucket.
inline Tensor view_of(const Tensor& bucket, const Parameter& parameter) {
  return dense::view(bucket, parameter.shape(), parameter.offset);
}

}  // namespace reference
