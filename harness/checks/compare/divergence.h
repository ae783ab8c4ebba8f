// The `divergence` of a verdict's evidence: each tensor's error at each step.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "harness/checks/findings.h"

namespace fp8check {

class DivergenceMap {
 public:
  // Of several microbatches, the largest error stands.
  void plot(const TensorKey& key, double error, double limit);
  // For a later and sharper measure of the same tensor.
  void replace(const TensorKey& key, double error, double limit);

  bool empty() const { return rows_.empty(); }
  // `findings` holds a failure, and `against` names the other side.
  Json to_json(const std::string& against, const Findings& findings) const;

 private:
  struct Row {
    std::map<int, double> errors;
    double limit = 0;
  };

  std::set<int> shown_steps(int first_bad) const;
  // Only `tensor` and `role` are set: FlowOrder sorts failures.
  std::vector<Failure> shown_rows(const FlowOrder& order) const;

  std::map<std::pair<std::string, std::string>, Row> rows_;  // by name and role
};

}  // namespace fp8check
