// By what one `update` line's gradients were to be multiplied.
#pragma once

#include <optional>
#include <string>

#include "harness/record/update_line.h"

namespace fp8check {

class Clipping {
 public:
  // `norm` is that of all gradients, where it is known, and may be off by the share `rounding`.
  Clipping(const RankUpdate& line, std::optional<double> norm, double rounding);

  // The trainer's own, where its samples show one that it may have.
  std::optional<double> factor() const { return factor_; }
  double expected_factor() const { return factor_.value_or(1); }
  bool may_give(double applied, double grad, double of_grad) const;
  // Ends a sentence about gradients that do not fit.
  const std::string& fault() const { return fault_; }

 private:
  std::optional<double> factor_;
  std::string fault_;
};

}  // namespace fp8check
