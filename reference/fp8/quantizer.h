#pragma once

#include <memory>
#include <optional>
#include <string>

#include "fp8/amax_history.h"
#include "fp8/recipe.h"

namespace reference {

// How one GEMM wants one of its operands.
struct CastRule {
  const Recipe* recipe = nullptr;  // null: in high precision
  const Format* format = nullptr;
  bool is_fake = false;  // dequantized again, for a GEMM in high precision

  bool operator==(const CastRule&) const = default;
};

// A GEMM contracts a "rowwise" copy along its rows' length, and a "columnwise" one down its
// columns. Both are stored like the original.
template <typename Value>
struct Orientations {
  Value rowwise;
  Value columnwise;
};

class Cast;

struct Operand {
  Tensor data;  // codes, or the values themselves if there is no cast
  Scales scales;
  const Cast* cast = nullptr;
  const Tiling* tiling = nullptr;
  Tensor amax;        // as measured for this cast; only for the record
  Tensor transposed;  // of `data`, if the cast made it for the tensor cores

  Tensor dequantized(at::ScalarType type) const;

  // Whether the cast took this rank's shard of `original` for a whole tensor, as te_scaling does.
  bool is_scaled_alone(const Placement& original) const {
    return original.is_split() && !tiling->placement().is_split();
  }
};

using Operands = Orientations<Operand>;

// What a cast needs to know of the pass that it is part of.
struct CastContext {
  const Scales& delayed;  // the scales of the tensor's AmaxHistory, as this pass must see them
  bool records_amax;      // not in an evaluation or a replay
};

// Quantizes one tensor in one orientation.
class Cast {
 public:
  // `history` gets a slot if the recipe is delayed. If the codes `will_be_gathered` over TP, every
  // rank gets the scales of the whole tensor.
  Cast(Rank& rank, const std::string& name, CastRule rule, Tile tile, const Placement& placement,
       AmaxHistory& history, bool will_be_gathered);

  Operand operator()(const Tensor& values, const CastContext& context, bool with_transposed) const;

  // The steps of that, for a caller that reduces the amax over other ranks itself.
  Scales choose_scales(const Tensor& amax, const CastContext& context) const;
  Tensor encode(const Tensor& values, const Scales& scales) const;

  const CastRule& rule() const { return rule_; }
  const Tiling& tiling() const { return tiling_; }
  const Tiling* gathered_tiling() const { return gathered_tiling_ ? &*gathered_tiling_ : nullptr; }

 private:
  Scales delayed_scales(const CastContext& context) const;
  void count_use() const;

  Rank& rank_;
  std::string amax_label_;
  CastRule rule_;
  Tiling tiling_;
  std::optional<Tiling> gathered_tiling_;
  AmaxHistory& history_;
  int64_t slot_;
};

// Makes the operands that one tensor gives to its two GEMMs.
class Quantizer {
 public:
  Quantizer(Rank& rank, const std::string& name, TensorKind kind, Orientations<CastRule> rules,
            const Placement& placement, AmaxHistory& history, bool will_be_gathered);

  Operands operator()(const Tensor& values, const CastContext& context, bool with_columnwise) const;

  // Null for high precision. The two are one object if the copies would be equal.
  const Cast* rowwise() const { return casts_.rowwise.get(); }
  const Cast* columnwise() const { return casts_.columnwise.get(); }

  // Whether both GEMMs run in FP8, so that nothing needs the original.
  bool replaces_values() const;

 private:
  Orientations<std::shared_ptr<const Cast>> casts_;
  bool transposes_ = false;  // the columnwise codes, in the pass that casts them
};

}  // namespace reference
