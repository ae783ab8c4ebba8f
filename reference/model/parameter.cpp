#include "model/parameter.h"

#include <bit>

#include "base/random.h"
#include "base/safetensors.h"

namespace reference {

std::string Section::name_of(const std::string& part) const {
  return layer_ ? concat("layers.", *layer_, ".", part) : part;
}

Module Section::next(const std::string& part) {
  constexpr int64_t kMostModules = 1000;
  if (modules_ == kMostModules) fail(name_of(part), " is past the most modules of a section");
  return {name_of(part), position_ * kMostModules + modules_++, layer_};
}

Tensor initial_values(const Parameter& parameter, Range elements, const Config& config) {
  // Biases and norm weights are random too, so that a fault in their handling shows at step 1.
  constexpr double kDeviation = 0.02;
  constexpr uint32_t kBf16Ulp = 1U << 16;
  const Random values(config.seed, parameter.name);
  const Random directions(config.perturb, parameter.name + " perturbed");
  Tensor tensor = at::empty({elements.size}, at::kFloat);
  auto* next = tensor.data_ptr<float>();
  for (const Piece& piece : parameter.placement.pieces(elements)) {
    for (int64_t i = piece.run.begin; i < piece.run.end(); ++i) {
      const int64_t row = piece.rows.begin + i / piece.cols.size;
      const int64_t position =
          row * parameter.placement.cols.global + piece.cols.begin + i % piece.cols.size;
      auto value =
          static_cast<float>(parameter.initial_mean + kDeviation * values.normal(position));
      if (config.perturb > 0 && value != 0) {
        const auto bits = std::bit_cast<uint32_t>(value);
        value = std::bit_cast<float>(directions.below(2, position) == 0 ? bits - kBf16Ulp
                                                                        : bits + kBf16Ulp);
      }
      *next++ = value;
    }
  }
  return tensor;
}

Tensor replayed_values(const Parameter& parameter, Range elements, const Config& config) {
  const Placement& placement = parameter.placement;
  const Tensor whole = SafetensorsReader(config.replay).read(parameter.name);
  const std::vector<int64_t> shape =
      placement.coordinates(placement.rows.global, placement.cols.global);
  if (whole.sizes() != shape) {
    fail(parameter.name, " is ", at::IntArrayRef(shape), " in this config, and ", whole.sizes(),
         " in the run to be repeated");
  }
  return whole.view({placement.rows.global, placement.cols.global})
      .index_select(0, at::tensor(placement.rows.indices()))
      .index_select(1, at::tensor(placement.cols.indices()))
      .flatten()
      .narrow(0, elements.begin, elements.size);
}

}  // namespace reference
