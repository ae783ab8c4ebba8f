#pragma once

#include "optim/masters.h"
#include "train/record.h"

namespace reference {

// Writes each step's `update` line: what the optimizer did to a sample of this rank's elements.
class UpdateLog {
 public:
  UpdateLog(const Rank& rank, const BucketLayout& layout, const Masters& masters, Record& record);

  void before_step(const Tensor& gradients);
  void after_step(const Tensor& applied_gradients);

 private:
  struct Sampled {
    const Parameter* parameter;
    std::vector<double> indices;  // in the flattened global tensor
  };

  void add_column(const std::string& name, const Tensor& flat_state);

  const Config& config_;
  const Masters& masters_;
  Record& record_;
  std::vector<Sampled> sampled_;
  Tensor places_;  // of all sampled elements, in the flat state
  nlohmann::json line_;
  std::vector<Tensor> columns_;
};

}  // namespace reference
