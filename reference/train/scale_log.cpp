#include "train/scale_log.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace reference {

size_t ScaleLog::keep(const Tensor& amax, const Tensor& scale) {
  numbers_.insert(numbers_.end(), {amax, scale});
  return numbers_.size() - 2;
}

void ScaleLog::update(AmaxHistory& history) {
  if (history.names().empty()) return;
  const Tensor used = history.scales().scale;
  updates_.push_back({&history, keep(history.update(), used)});
}

void ScaleLog::on_tensor(const Site& site, const Extent& rows, const Tensor& /*values*/,
                         const Operands& operands, const Microbatch& /*batch*/) {
  const Operand& operand = operands.rowwise.cast ? operands.rowwise : operands.columnwise;
  if (!operand.cast || operand.cast->rule().recipe->is_delayed) return;
  const bool is_alone = operand.cast->scales_shard_alone({rows, site.cols});
  casts_.try_emplace(site.name, Casts{operand.cast, operand.tiling->is_per_tensor(), is_alone})
      .first->second.amaxes.push_back(keep(operand.amax, operand.scales.scale));
}

nlohmann::json ScaleLog::entry(const Casts& casts) const {
  float amax = -1;
  float scale = 0;
  for (const size_t index : casts.amaxes) {
    float largest = 0;  // an expert with no tokens may have no tile
    for (const float of_tile :
         std::span(numbers_[index].const_data_ptr<float>(), numbers_[index].numel()))
      largest = std::max(largest, of_tile);
    if (largest <= amax) continue;
    amax = largest;
    if (casts.is_per_tensor) scale = *numbers_[index + 1].const_data_ptr<float>();
  }
  return {casts.cast->rule().format->name, record_number(amax),
          casts.is_per_tensor ? record_number(scale) : nullptr};
}

void ScaleLog::finish_step(int64_t step) {
  numbers_ = to_host(std::move(numbers_));
  for (const Update& update : updates_) {
    const auto* amax = numbers_[update.amax].const_data_ptr<float>();
    const auto* scale = numbers_[update.amax + 1].const_data_ptr<float>();
    nlohmann::json quantizers;
    for (const std::string& name : update.history->names()) {
      quantizers[name] = {update.history->format().name, record_number(*amax++),
                          record_number(*scale++)};
    }
    record_.write("scales", {{"step", step}, {"quantizers", std::move(quantizers)}});
  }
  for (const bool alone : {false, true}) {
    nlohmann::json line{{"step", step}};
    if (alone) line["group"] = concat("tp", rank_.tp.rank());
    for (const auto& [name, casts] : casts_) {
      if (casts.is_alone == alone) line["quantizers"][name] = entry(casts);
    }
    if (line.contains("quantizers")) record_.write("scales", std::move(line));
  }
  numbers_.clear();
  updates_.clear();
  casts_.clear();
}

}  // namespace reference
