// The parts of the `quantization` check.
#pragma once

#include <span>

#include "harness/checks/findings.h"
#include "harness/checks/quantization/recipe.h"

namespace fp8check {

// The pieces that were cast as one matrix, such as a fused QKV's or a SwiGLU's two halves.
class CastGroups {
 public:
  struct Member {
    const Piece* piece;
    const Tensor* source;
  };

  explicit CastGroups(const Record& record);
  // With `piece` itself. Empty if it has no `group_row`.
  std::span<const Member> of(const TensorKey& key, const Piece& piece) const;

 private:
  std::map<TensorKey, std::vector<Member>> groups_;  // by the group's name for the tensor's
};

// Whether this is the cast of a gradient that is not finite, at a step that loss scaling skipped.
bool overflowed(const TensorKey& key, const Record& record);

// Whether each `scale_inv` of `cast` is a usable number, and fits its scale.
bool check_inverses(const TensorKey& key, const Tensor& cast, Findings& findings);

// The bytes of `cast` are the cast of its `recorded` source, and its scales follow the rule.
void check_cast(const TensorKey& key, const Tensor& cast, const Tensor& recorded,
                const CastGroups& groups, const Quantization& rule, bool follows_load,
                Findings& findings);

// A quantizer's entries follow the rule, and agree with the tensors of the same name. Returns
// whether any of their scales could be held to the rule.
bool check_quantizer(const std::string& name, const Record& record, const std::set<int>& captured,
                     const CastGroups& groups, const Quantization& rule, Findings& findings);

// Stated statistics at `captured` steps are those of the recorded tensors. Returns whether any
// could be computed again.
bool check_statistics(const Record& record, const std::set<int>& captured, bool exact,
                      Findings& findings);

}  // namespace fp8check
