#include "optim/weights.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace reference {
namespace {

bool has_two_copies(const Parameter* parameter) {
  return parameter->stored_by &&
         parameter->stored_by->columnwise() != parameter->stored_by->rowwise();
}

// A tied copy has the embedding's order but is the last to be used.
std::pair<bool, int64_t> first_use(const Bucket& bucket) {
  return {bucket.parameters.back()->is_copy, bucket.parameters.back()->module.order};
}

}  // namespace

Weights::Weights(Rank& rank, const BucketLayout& layout, const AmaxHistory& history)
    : rank_(rank),
      layout_(layout),
      history_(history),
      overlap_(rank.config.dist_opt ? rank.overlap(Overlap::kParam) : nullptr),
      order_(layout.buckets().size()) {
  for (const Bucket& bucket : layout.buckets()) {
    const auto options = rank.numerics.options(bucket.is_fp8() ? at::kByte : rank.numerics.model);
    const int64_t copies = std::ranges::any_of(bucket.parameters, has_two_copies) ? 2 : 1;
    Slot& slot = slots_.emplace_back();
    slot.staged = at::zeros({copies, bucket.owned.size}, options);
    slot.gathered = rank.config.dist_opt
                        ? at::zeros({bucket.replicas().size() * copies, bucket.owned.size}, options)
                        : slot.staged;
    if (bucket.is_fp8()) continue;
    for (Parameter* parameter : bucket.parameters)
      parameter->value = view_of(slot.gathered.view({-1}), *parameter);
  }
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, {},
                           [&](size_t bucket) { return first_use(layout.buckets()[bucket]); });
}

void Weights::publish(const Tensor& masters) {
  const Tensor weights = masters.to(rank_.numerics.model);
  for (size_t index = 0; index < slots_.size(); ++index) {
    const Bucket& bucket = layout_.buckets()[index];
    if (!bucket.is_fp8()) slots_[index].staged.copy_(slice_of(weights, bucket.owned));
    slots_[index].casts.clear();
    if (rank_.config.dist_opt) slots_[index].status = Status::kStaged;
  }
  for (FragmentCast& cast : cast_fragments(rank_, layout_, weights, history_)) {
    const Fragment& fragment = *cast.fragment;
    const size_t bucket = fragment.parameter->bucket;
    const Range place{fragment.offset - layout_.buckets()[bucket].owned.begin,
                      fragment.elements.size};
    slice_of(slots_[bucket].staged[cast.is_columnwise ? 1 : 0], place).copy_(cast.operand.data);
    slots_[bucket].casts.push_back(std::move(cast));
  }
  if (!overlap_) synchronize();
}

void Weights::require(const Parameter& parameter) {
  if (slots_[parameter.bucket].status == Status::kInstalled) return;
  start(parameter.bucket, overlap_);
  install(parameter.bucket);
  const auto next = std::ranges::find_if(order_, [&](size_t bucket) {
    return slots_[bucket].status == Status::kStaged &&
           layout_.buckets()[bucket].parameters.front()->groups == parameter.groups;
  });
  if (next != order_.end()) start(*next, overlap_);
}

void Weights::synchronize() {
  for (const size_t bucket : order_) {
    start(bucket, nullptr);
    install(bucket);
  }
}

void Weights::start(size_t bucket, const char* overlap) {
  Slot& slot = slots_[bucket];
  if (slot.status != Status::kStaged) return;
  slot.gather = layout_.buckets()[bucket].replicas().start_gather(
      concat("parameter bucket ", bucket), slot.staged, overlap, slot.gathered);
  slot.status = Status::kInFlight;
}

void Weights::install(size_t bucket) {
  Slot& slot = slots_[bucket];
  if (slot.status != Status::kInFlight) return;
  slot.gather.wait();
  if (!slot.casts.empty()) install_fp8(slot);
  slot.status = Status::kInstalled;
}

// Codes and their scales change together. A columnwise cast follows its rowwise one, if it has one.
void Weights::install_fp8(const Slot& slot) {
  rank_.features.count("fp8_param_gather");
  const int64_t copies = slot.staged.size(0);
  const Tensor codes = slot.gathered.view({-1, copies, slot.staged.size(1)})
                           .transpose(0, 1)
                           .clone(at::MemoryFormat::Contiguous)
                           .view({copies, -1});
  for (const FragmentCast& cast : slot.casts) {
    Parameter& parameter = *cast.fragment->parameter;
    parameter.fp8.columnwise = cast.operand;
    parameter.fp8.columnwise.data = view_of(codes[cast.is_columnwise ? 1 : 0], parameter);
    if (!cast.is_columnwise) parameter.fp8.rowwise = parameter.fp8.columnwise;
  }
}

}  // namespace reference
