#include "harness/record/gemm_line.h"

#include <fmt/format.h>

#include "harness/record/tensor_line.h"

namespace fp8check {

GemmSample::GemmSample(const Fields& line, TensorLines& files, int of_rank)
    : rank(of_rank),
      step(static_cast<int>(line.integer("step", 1))),
      weight(line.text("name")),
      gemm(line.choice("gemm", {"fprop", "dgrad", "wgrad"})),
      left_out(line.text("left_out", "")) {
  if (!left_out.empty()) return;
  const auto matrix = [&](const char* field) {
    const StoredArray& array = files.array_of(line, field);
    if (array.shape.size() != 2 || array.dtype > Dtype::kF16) {
      line.refuse(fmt::format("`{}` must be a matrix of F64, F32, BF16 or F16, but it is {} {}",
                              field, name_of(array.dtype), extents_text(array.shape)));
    }
    return array;
  };
  operands = {matrix("left"), matrix("right")};
  result = matrix("result");
  if (line.has("addend")) addend = matrix("addend");
  constexpr int64_t kMostRows = 64;
  const auto& [left, right] = operands;
  if (left.shape[1] != right.shape[1] || result.shape != Extents{left.shape[0], right.shape[0]} ||
      (addend && addend->shape != result.shape) ||
      std::max(left.shape[0], right.shape[0]) > kMostRows) {
    line.refuse(fmt::format("`left` is {}, `right` {} and `result` {}", extents_text(left.shape),
                            extents_text(right.shape), extents_text(result.shape)),
                "give [R, K], [C, K] and [R, C], with at most 64 rows in each");
  }
  if (line.has("roundings")) roundings = static_cast<int>(line.integer("roundings", 1, 4));
  is_fast = line.has("fast") && line.is_on("fast");
  gathered_by = {line.text("left_gathered_by", ""), line.text("right_gathered_by", "")};
}

TensorKey GemmSample::key() const {
  return {step, weight, gemm == "fprop" ? Role::kActivation : Role::kGradient};
}

}  // namespace fp8check
