#pragma once

#include <vector>

#include "model/state.h"
#include "optim/masters.h"
#include "train/record.h"

namespace reference {

// Collects the tensors of the steps that the harness asked for, where they are used. Activations
// and their gradients are taken under capture_activations, and where statistics are, so that the
// harness can compute those again.
class Capture : public Observer {
 public:
  Capture(Rank& rank, const BucketLayout& layout, Record& record)
      : rank_(rank), layout_(layout), record_(record) {}

  void begin_step(int64_t step, const std::vector<Microbatch>& batches);
  void before_update(const Masters& masters, const Tensor& gradients);
  void after_update(const Masters& masters, const std::deque<Buffer>& buffers);
  void finish_step();

  void on_tensor(const Site& site, const Extent& rows, const Tensor& values,
                 const Operands& operands, const Microbatch& batch) override;
  void on_gemm(const Parameter& weight, GemmKind kind, const Operand& a, const Operand& b,
               const Microbatch& batch) override;
  void on_use(const Parameter& parameter, const Microbatch& batch) override;

 private:
  // A copy of some elements of a local tensor, and of its scales if it is FP8.
  struct Item {
    nlohmann::json line;
    Placement placement;
    Range elements;
    Operand operand;
    std::optional<int64_t> first_sample;  // of its microbatch, if its rows are tokens
    std::vector<int64_t> routed;          // as in Microbatch
  };

  void add(nlohmann::json line, const Placement& placement, const Operand& operand,
           const Microbatch* rows_of = nullptr);
  // With a `keeper`, the role is a state of that optimizer.
  void add_fragments(const nlohmann::json& description, const Tensor& flat_state,
                     const Optimizer* keeper = nullptr);
  void move_to_host();
  bool repeats_earlier(size_t index) const;
  const std::string& rows_key(const Item& item, Range rows);
  void write(const Item& item);

  Rank& rank_;
  const BucketLayout& layout_;
  Record& record_;
  int64_t step_ = 0;
  bool is_active_ = false;
  std::vector<Item> items_;
  std::map<std::vector<int64_t>, std::string> rows_keys_;  // in the step's file
};

}  // namespace reference
