#include "train/gemm_log.h"

namespace reference {
namespace {

// About eight, evenly spaced.
Tensor some_rows(const Tensor& matrix) {
  return matrix.slice(0, 0, matrix.size(0), matrix.size(0) / 8 + 1);
}

}  // namespace

void GemmLog::begin_step(int64_t step) {
  is_active_ = rank_.config.captures(step) && !rank_.numerics.exact;
  taken_.clear();
}

void GemmLog::on_product(const Parameter& weight, GemmKind kind, const Operand& a, const Operand& b,
                         const Tensor& result) {
  if (!is_active_ || !a.cast || a.cast->rule().is_fake || a.data.numel() == 0) return;
  if (!taken_.emplace(&weight, kind).second) return;
  const Tensor left = a.dequantized(at::kFloat);
  const Tensor right = b.dequantized(at::kFloat);
  for (const Tensor& sample : {some_rows(kind == GemmKind::kWgrad ? left.t() : left),
                               some_rows(kind == GemmKind::kFprop ? right : right.t()),
                               some_rows(some_rows(result).t()).t()}) {
    samples_.push_back(sample.clone(at::MemoryFormat::Contiguous));
  }
  lines_.push_back(
      {{"name", weight.name},
       {"gemm", name_of(kind)},
       {"fast", kind == GemmKind::kFprop && a.cast->rule().recipe->fast_accumulation}});
}

void GemmLog::finish_step() {
  const std::vector<Tensor> samples = to_host(std::exchange(samples_, {}));
  auto next = samples.begin();
  for (nlohmann::json& line : std::exchange(lines_, {})) {
    for (const char* field : {"left", "right", "result"}) line[field] = record_.store(*next++);
    record_.write_after_tensors("gemm", std::move(line));
  }
}

}  // namespace reference
