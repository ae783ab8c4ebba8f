#pragma once

#include <optional>
#include <string>

#include "base/placement.h"
#include "fp8/quantizer.h"

namespace reference {

// A part of the model that has parameters.
struct Module {
  std::string name;              // the same in every layout
  int64_t order = 0;             // in the forward pass, over all pipeline stages
  std::optional<int64_t> layer;  // the transformer layer that it is part of
};

// The embedding, one transformer layer, or the head. It numbers its modules as they are built,
// which must be the order in which they run.
class Section {
 public:
  static Section embedding() { return {0, std::nullopt}; }
  static Section layer(int64_t index) { return {index + 1, index}; }
  static Section head(const Config& config) { return {config.layers + 1, std::nullopt}; }

  std::string name() const { return layer_ ? concat("layers.", *layer_) : ""; }
  std::string name_of(const std::string& part) const;
  Module next(const std::string& part);

 private:
  Section(int64_t position, std::optional<int64_t> index) : position_(position), layer_(index) {}

  int64_t position_;
  std::optional<int64_t> layer_;
  int64_t modules_ = 0;
};

struct Parameter {
  Parameter(const Module& owner, const char* part, Placement place, const ParameterGroups& holders)
      : name(owner.name + "." + part),
        module(owner),
        placement(std::move(place)),
        groups(&holders) {}

  std::string name;
  Module module;
  Placement placement;
  const ParameterGroups* groups;
  double initial_mean = 0;
  bool sums_over_tp = false;  // replicated, while each TP rank sees a part of its gradient
  bool is_tied = false;       // the first and last stages both hold it
  bool is_copy = false;       // the last stage's
  int uses = 1;               // gradients that each microbatch adds to it

  // Set if the weight is kept as FP8 alone: then there is `fp8` and no `value`.
  const Quantizer* stored_by = nullptr;
  Operands fp8;

  // Set by optim/. The tensors are views of flat buffers, in the local shape.
  Tensor value;
  Tensor grad;
  size_t bucket = 0;
  int64_t offset = 0;  // in its bucket

  std::vector<int64_t> shape() const {
    return placement.coordinates(placement.rows.local(), placement.cols.local());
  }
};

// fp32 values for `elements` of the flattened local matrix, by seed, name and global position.
Tensor initial_values(const Parameter& parameter, Range elements, const Config& config);
// The same elements of another trainer's first weights, from the `replay` file.
Tensor replayed_values(const Parameter& parameter, Range elements, const Config& config);

}  // namespace reference
