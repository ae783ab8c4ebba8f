#pragma once

#include <vector>

#include "base/safetensors.h"
#include "model/observer.h"
#include "optim/buckets.h"
#include "train/record.h"

namespace reference {

// Collects the tensors of the steps that the harness asked for, where they are used. Activations
// and gradients are taken only where statistics are, so that the harness can compute those again.
class Capture : public Observer {
 public:
  Capture(Rank& rank, Record& record) : rank_(rank), record_(record) {}

  void begin_step(int64_t step);
  void finish_step();

  // Takes the fragments in one of the optimizer's flat tensors.
  void add_state(const char* role, const BucketLayout& layout, const Tensor& flat_state);

  void on_tensor(const Site& site, const Tensor& values, const Operands& operands,
                 const Microbatch& batch) override;
  void on_gemm(const Site& weight, GemmKind kind, const Operand& a, const Operand& b,
               const Microbatch& batch) override;
  void on_use(const Parameter& parameter, const Microbatch& batch) override;

 private:
  // A copy of some elements of a local tensor, and of its scales if it is FP8.
  struct Item {
    nlohmann::json line;
    Placement placement;
    Range elements;
    Operand operand;
  };

  void add(nlohmann::json line, const Placement& placement, const Operand& operand);
  void move_to_host();
  bool repeats_earlier(size_t index) const;
  void write(const Item& item, NamedTensors& tensors, std::vector<nlohmann::json>& lines) const;

  Rank& rank_;
  Record& record_;
  int64_t step_ = 0;
  bool is_active_ = false;
  std::vector<Item> items_;
};

}  // namespace reference
