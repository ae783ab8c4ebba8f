// An update rule. optim/masters.h owns the weights, clips the gradients and offloads.
#pragma once

#include <memory>

#include "base/safetensors.h"
#include "optim/buckets.h"

namespace reference {

// All its tensors are laid out as BucketLayout's flat state, and lie where it runs: on the device,
// or with offload on the host. Both must give the same bits, so take one rounding for each
// operator: addcmul, lerp and their kin may fuse two.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  // `count` is the number of updates before this one.
  virtual void update(const Tensor& masters, const Tensor& gradients, int64_t count) = 0;

  // Under the names that checkpoints and the record use. A load writes into these tensors.
  virtual NamedTensors state() const = 0;

  // Whether the parameter has that state. Where it has not, the tensor's elements stay zero.
  virtual bool keeps(const std::string& /*state*/, const Parameter& /*parameter*/) const {
    return true;
  }

  // How it treats the parameter, as a group of the record's `update` line.
  virtual nlohmann::json settings(const Parameter& parameter) const = 0;
};

struct OptimizerContext {
  // Matrices decay; vectors do not.
  double weight_decay(const Parameter& parameter) const {
    return parameter.placement.is_vector && !config.decay_vectors ? 0 : config.weight_decay;
  }

  Tensor zeros() const { return at::zeros({layout.owned_size()}, options); }

  // For each element, the value that `of` gives for its parameter.
  template <typename Function>
  Tensor by_parameter(const Function& of) const {
    const Tensor values = at::zeros({layout.owned_size()}, options.device(at::kCPU));
    for (const Fragment& fragment : layout.fragments())
      fragment.in(values).fill_(of(*fragment.parameter));
    return values.to(options);
  }

  const Config& config;
  const BucketLayout& layout;
  at::TensorOptions options;  // of its tensors
  Numerics numerics;          // of the rank, on whose device it communicates
};

// Each is defined in a file of its own.
using MakeOptimizer = std::unique_ptr<Optimizer>(const OptimizerContext&);
MakeOptimizer make_adamw;
MakeOptimizer make_sgd;
MakeOptimizer make_muon;

// The one that the case names.
std::unique_ptr<Optimizer> make_optimizer(const OptimizerContext& context);

}  // namespace reference
