// From a tensor to the operands of its two GEMMs, and their products.
#pragma once

#include <memory>
#include <string>

#include "fp8/amax_history.h"
#include "fp8/recipes.h"

namespace reference {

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

  Quantized quantized() const;  // if there is a cast
  Tensor dequantized(at::ScalarType type) const;
  Tensor inverse_scales() const;  // of each tile, with both levels in them
};

using Operands = Orientations<Operand>;

// A tensor that is cast again and again. Its columns are fixed; each cast names its rows.
struct CastSource {
  std::string name;
  TensorKind kind;
  Extent cols;
  const ParameterGroups& groups;  // `tp` and `tokens` hold its other parts
  bool will_be_gathered;          // as codes, so every rank needs the scales of the whole tensor
  AmaxHistory& history;           // gets a slot for each delayed cast
};

// What a cast needs to know of the pass that it is part of.
struct CastContext {
  const Scales& delayed;     // the scales of the tensor's AmaxHistory, as this pass must see them
  bool records_amax;         // not in an evaluation or a replay
  int64_t first_sample = 0;  // of the microbatch: it seeds stochastic rounding
};

// Quantizes one tensor in one orientation.
class Cast {
 public:
  Cast(Rank& rank, const CastSource& source, CastRule rule, Tile tile);

  // The Hadamard transform may add rows.
  Operand operator()(Tensor values, const Extent& rows, const CastContext& context,
                     bool with_transposed) const;

  // The steps of that, for a caller that reduces the amax over other ranks itself.
  const Tiling& tiling(const Extent& rows) const;
  bool shares_amax(const Tiling& tiling) const;  // with the ranks that hold the other parts
  Scales choose_scales(const Tensor& amax, const CastContext& context) const;
  Tensor encode(const Tensor& values, const Tiling& tiling, const Scales& scales) const;

  const CastRule& rule() const { return rule_; }
  const Device& device() const { return rank_.device; }
  bool has_routed_rows() const {
    return &source_.groups == &rank_.experts && source_.kind != TensorKind::kWeight;
  }

  // Whether it takes this rank's shard of `original` for a whole tensor, as te_scaling does.
  bool scales_shard_alone(const Placement& original) const {
    return ignores_other_ranks_ && original.is_split();
  }

  // Under te_scaling, a name that the ranks with one amax have in common.
  std::string amax_group(const Placement& original) const;

 private:
  Scales delayed_scales(const CastContext& context) const;
  bool spans_token_holders(const Tiling& tiling) const;
  Tensor transformed(const Tensor& values, const Extent& rows) const;
  Tensor encode_stochastically(const Tensor& values, const Tiling& tiling, const Scales& scales,
                               const CastContext& context) const;
  void count_use() const;

  Rank& rank_;
  CastSource source_;
  std::string amax_label_;
  CastRule rule_;
  bool ignores_other_ranks_;
  Tilings tilings_;
  int64_t slot_;
};

// Makes the operands that one tensor gives to its two GEMMs.
class Quantizer {
 public:
  Quantizer(Rank& rank, const CastSource& source, Orientations<CastRule> rules);

  Operands operator()(const Tensor& values, const Extent& rows, const CastContext& context,
                      bool with_columnwise) const;

  // Null for high precision. The two are one object if the copies would be equal.
  const Cast* rowwise() const { return casts_.rowwise.get(); }
  const Cast* columnwise() const { return casts_.columnwise.get(); }

  // Whether both GEMMs run in FP8, so that nothing needs the original.
  bool replaces_values() const;

 private:
  Orientations<std::shared_ptr<const Cast>> casts_;
  bool transposes_ = false;  // the columnwise codes, in the pass that casts them
};

// With x [tokens, in], w [out, in] and dy [tokens, out]:
//   fprop(x, w) = x w'      dgrad(dy, w) = dy w      wgrad(dy, x) = dy' x
// The result has the model's type, or that of gradients for wgrad.
Tensor gemm(Rank& rank, GemmKind kind, const Operand& a, const Operand& b);

}  // namespace reference
