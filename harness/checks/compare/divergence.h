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
  std::vector<TensorKey> shown_rows(const Findings& findings) const;

  std::map<TensorKey, Row> rows_;  // by name and role alone
};

}  // namespace fp8check
