#pragma once

#include <set>

#include "model/state.h"
#include "train/record.h"

namespace reference {

// Samples each layer's first FP8 GEMM of each kind, at the captured steps of native numerics.
class GemmLog : public Observer {
 public:
  GemmLog(Rank& rank, Record& record) : rank_(rank), record_(record) {}

  void begin_step(int64_t step);
  void finish_step();

  void on_product(const Parameter& weight, GemmKind kind, const Operand& a, const Operand& b,
                  const Tensor& result) override;

 private:
  Rank& rank_;
  Record& record_;
  bool is_active_ = false;
  std::set<std::pair<const Parameter*, GemmKind>> taken_;
  std::vector<nlohmann::json> lines_;
  std::vector<Tensor> samples_;  // left, right and result for each line
};

}  // namespace reference
