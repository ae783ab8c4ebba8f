#include "optim/gradients.h"

#include "base/error.h"

namespace reference {

Gradients::Gradients(Rank& rank, const BucketLayout& layout)
    : rank_(rank),
      layout_(layout),
      buffer_(at::empty({layout.size()}, rank.numerics.options(rank.numerics.wide))),
      owned_(rank.config.dist_opt ? buffer_.new_empty({layout.owned_size()}) : buffer_) {
  const Tensor counted = at::zeros({layout.owned_size()}, at::kDouble);
  for (const Fragment& fragment : layout.fragments()) {
    Parameter& parameter = *fragment.parameter;
    parameter.grad =
        view_of(slice_of(buffer_, layout.buckets()[parameter.bucket].range), parameter);
    if (is_first_holder(rank.config, parameter)) fragment.in(counted).fill_(1);
  }
  counted_ = rank.numerics.upload(counted);
  for (const ParameterGroups* groups : layout.groups()) find_partial(*groups);
}

void Gradients::find_partial(const ParameterGroups& groups) {
  if (groups.tp.size() == 1) return;
  std::vector<int64_t> indices;
  for (const Fragment& fragment : layout_.fragments()) {
    if (fragment.parameter->groups != &groups || !fragment.parameter->sums_over_tp) continue;
    for (int64_t i = 0; i < fragment.elements.size; ++i) indices.push_back(fragment.offset + i);
  }
  if (!indices.empty()) partial_.push_back({&groups.tp, rank_.numerics.upload(indices)});
}

void Gradients::begin_step() {
  buffer_.zero_();
  incomplete_.assign(layout_.buckets().size(), 0);
  for (const Fragment& fragment : layout_.fragments()) {
    incomplete_[fragment.parameter->bucket] += fragment.parameter->uses;
  }
}

void Gradients::mark_complete(const Parameter& parameter) {
  const char* overlap = rank_.overlap(Overlap::kGrad);
  if (--incomplete_[parameter.bucket] == 0 && overlap) start_reduction(parameter.bucket, overlap);
}

void Gradients::start_reduction(size_t index, const char* overlap) {
  const Bucket& bucket = layout_.buckets()[index];
  const std::string label = concat("gradient bucket ", index);
  const Tensor gradients = slice_of(buffer_, bucket.range);
  if (rank_.config.dist_opt) {
    rank_.features.count("dist_opt");
    reductions_.push_back(bucket.replicas().start_reduce_scatter(label, gradients, overlap,
                                                                 slice_of(owned_, bucket.owned)));
  } else {
    reductions_.push_back(bucket.replicas().start_sum(label, gradients, overlap));
  }
}

void Gradients::finish() {
  for (size_t index = 0; index < incomplete_.size(); ++index) {
    if (incomplete_[index] != 0)
      fail("a parameter in bucket ", index, " did not get its gradient once");
    if (!rank_.overlap(Overlap::kGrad)) start_reduction(index, nullptr);
  }
  for (Pending& reduction : reductions_) reduction.wait();
  reductions_.clear();

  for (const auto& [tp, indices] : partial_) {
    const Tensor partial = owned_.index_select(0, indices);
    tp->sum("replicated parameters' gradients", partial);
    owned_.index_copy_(0, indices, partial);
  }
  sum_tied();
  if (rank_.config.loss_scale != 1) {
    rank_.features.count("loss_scale");
    dense::scale(owned_, 1 / rank_.config.loss_scale);
  }
}

void Gradients::sum_tied() {
  for (const Bucket& bucket : layout_.buckets()) {
    if (bucket.parameters.front()->is_tied)
      rank_.embedding.sum("tied gradient", slice_of(owned_, bucket.owned));
  }
}

Tensor Gradients::squared_norm() const {
  const Tensor counted = owned_ * counted_;
  return counted.dot(counted);
}

}  // namespace reference
