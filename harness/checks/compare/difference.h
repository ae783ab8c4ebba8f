// How two whole tensors of one shape differ, whatever their layouts.
#pragma once

#include <map>
#include <string>

#include "harness/checks/findings.h"

namespace fp8check {

struct ValueDifference {
  double largest = 0;  // NaN if a value is
  int64_t beyond = 0;  // how many differ by more than was allowed
  // The worst of those.
  int64_t at = 0;
  double ours = 0;
  double theirs = 0;
};

// Equal infinities, or two NaNs, do not differ.
ValueDifference value_difference(const Tensor& ours, const Tensor& theirs, double allowed);

// The largest magnitude that is neither infinite nor NaN.
double largest_finite(const Tensor& tensor);

// The L2 norm of the difference.
double distance_between(const Tensor& ours, const Tensor& theirs);

// How many elements of `region` differ. Counting may stop once there are `enough`.
int64_t count_changed(const Tensor& before, const Tensor& after, const Region& region,
                      int64_t enough);

// The nearest whole number or reciprocal of one, if it is within 5%; else 1.
double round_factor(double ratio);

// 0x00 and 0x80 are equal.
struct CodeDifference {
  int64_t codes = 0;
  int64_t scales = 0;  // elements whose scale_inv differs
  int64_t first_code = 0;
  int64_t first_scale = 0;
};

CodeDifference code_difference(const Tensor& ours, const Tensor& theirs, BytePicture& picture);

// "bytes 0a1b2c3d scales 4e5f6071": CRC-32 of the codes in row-major order, with 0x80 read as 0x00;
// and of each place in that order where scale_inv changes, with its new value.
std::string fp8_digest(const Tensor& tensor);

// The largest magnitude among the tensors of each step and role.
using RoleSizes = std::map<std::pair<int, Role>, double>;
RoleSizes largest_by_role(const Record& record);

}  // namespace fp8check
