// How each recipe gets from an amax to a scale. A recipe is one row in scaling.cpp.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "harness/cases/expectations/recipe_rule.h"
#include "harness/record/description.h"
#include "harness/record/formats.h"
#include "harness/record/geometry.h"

namespace fp8check {

struct Quantization;

struct Scaling {
  enum class Kind { kNone, kAny, kFromAmax, kDelayed };
  using TileScale = float (*)(float amax, float tensor_scale, float largest);

  const char* name;
  Kind kind;
  // Defaults, which a rule may replace.
  Tile tile{0, 0};
  bool power_of_two = false;
  double epsilon = 0;
  // For kFromAmax. `largest` is the format's.
  float (*formula)(float amax, float largest, double epsilon) = nullptr;
  // With two levels, `formula` gives the tensor's scale, and this gives each tile's `scale_inv`.
  TileScale tile_inverse = nullptr;
};

std::span<const Scaling> scalings();

// What a recipe's rules say about one name.
struct Quantization {
  explicit Quantization(const Scaling& initial) { use(initial); }
  void use(const Scaling& other);

  bool is(Scaling::Kind kind) const { return scaling->kind == kind; }
  bool amax_per_piece() const { return amax_over != AmaxOver::kTensor; }
  Tile tile_for(const Role& role) const;
  float scale_for(float amax, Dtype actual_format) const;

  const Scaling* scaling = nullptr;
  std::optional<Dtype> format;
  Tile tile{0, 0};
  std::optional<Tile> columnwise_tile;
  bool power_of_two = false;
  double epsilon = 0;
  bool hadamard = false;  // the columnwise copy is the cast of the transformed source
  bool stochastic = false;
  AmaxOver amax_over = AmaxOver::kTensor;
  int64_t local_experts = 0;  // experts this many apart share a delayed amax; 0 for none
  int margin = 0;
  size_t history = 1024;
  bool most_recent = false;
  Strings require;
  Strings forbid;
};

// One quantizer under delayed scaling.
class DelayedScale {
 public:
  float scale() const { return scale_; }
  float amax() const { return amax_; }  // that the scale came from; 0 before the first update
  void update(float amax, Dtype format, const Quantization& rule);

 private:
  float scale_ = 1;
  float amax_ = 0;
  std::deque<float> history_;
};

}  // namespace fp8check
