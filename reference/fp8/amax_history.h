#pragma once

#include <string>
#include <vector>

#include "parallel/rank.h"

namespace reference {

struct Scales {
  Tensor scale;
  Tensor scale_inv;
  Tensor tensor_scale;  // [1, 1]; with two levels of scales, it divides each `scale_inv`
};

// The delayed-scaling state of some tensors that are updated together. Each has a slot.
class AmaxHistory {
 public:
  AmaxHistory(Rank& rank, std::string label, const Format& format)
      : rank_(rank), label_(std::move(label)), format_(format) {}

  // All slots are added before allocate().
  int64_t add_slot(const std::string& name, const ParameterGroups& groups);
  void allocate();

  void observe(int64_t slot, const Tensor& amax);

  // Reduces the amaxes seen since the last update over each slot's holders, and derives new scales.
  // A slot that saw nothing, or only zeros, is left as it is. Returns the reduced amaxes.
  Tensor update();

  // One entry per slot. An update replaces these tensors, so a copy of this is a snapshot.
  const Scales& scales() const { return scales_; }

  // [slots, fp8_history - 1]: the amaxes of earlier updates, oldest first.
  const Tensor& past() const { return past_; }

  void restore(Scales scales, Tensor past);

  const Format& format() const { return format_; }
  const std::vector<std::string>& names() const { return names_; }
  const Group& holders(int64_t slot) const { return groups_[slot]->all; }

 private:
  void reduce();

  Rank& rank_;
  std::string label_;
  const Format& format_;
  std::vector<std::string> names_;
  std::vector<const ParameterGroups*> groups_;
  Tensor is_apart_;  // by slot; undefined if all are reduced over the stage
  Tensor amax_;
  Tensor past_;
  Scales scales_;
};

}  // namespace reference
