#include "train/saved_state.h"

#include "checkpoint/checkpoint.h"

namespace reference {
namespace {

std::filesystem::path checkpoint_folder(const Config& config) {
  return std::filesystem::path(config.scratch) / "checkpoint";
}

std::vector<StatePart> parameter_parts(const Config& config, const BucketLayout& layout,
                                       const Masters& masters, bool with_optimizer) {
  NamedTensors kept = with_optimizer ? masters.optimizer().state() : NamedTensors();
  kept.emplace(kept.begin(), "master", masters.values());
  std::vector<StatePart> parts;
  for (const Fragment& fragment : layout.fragments()) {
    const Parameter& parameter = *fragment.parameter;
    for (const auto& [name, flat_state] : kept) {
      if (name != "master" && !masters.optimizer().keeps(name, parameter)) continue;
      parts.push_back({parameter.name + ":" + name, parameter.placement, fragment.elements,
                       fragment.in(flat_state), !is_first_holder(config, parameter)});
    }
  }
  return parts;
}

// A row for each quantizer: its scale, its inverse scale and its past amaxes.
Tensor add_history_parts(const AmaxHistory& history, std::vector<StatePart>& parts) {
  const Scales& scales = history.scales();
  Tensor rows =
      at::cat({scales.scale.unsqueeze(1), scales.scale_inv.unsqueeze(1), history.past()}, 1).cpu();
  for (int64_t slot = 0; slot < rows.size(0); ++slot) {
    parts.push_back({history.names()[slot] + ":delayed_scaling",
                     Placement::whole(1, rows.size(1)),
                     {0, rows.size(1)},
                     rows[slot],
                     history.holders(slot).rank() != 0});
  }
  return rows;
}

void add_buffer_parts(const ModelState& model, std::vector<StatePart>& parts) {
  for (const Buffer& buffer : model.buffers) {
    const int64_t size = buffer.value.numel();
    parts.push_back({buffer.name + ":buffer",
                     Placement::whole(size, 1),
                     {0, size},
                     buffer.value,
                     model.rank.stage.rank() != 0});
  }
}

void restore_history(const Rank& rank, AmaxHistory& history, const Tensor& rows) {
  const auto own = [&](const Tensor& columns) {
    return rank.numerics.upload(columns.clone(at::MemoryFormat::Contiguous));
  };
  history.restore({own(rows.select(1, 0)), own(rows.select(1, 1))}, own(rows.slice(1, 2)));
}

}  // namespace

void save_state(ModelState& model, const BucketLayout& layout, const Masters& masters,
                int64_t step) {
  Rank& rank = model.rank;
  std::vector<StatePart> parts =
      parameter_parts(rank.config, layout, masters, /*with_optimizer=*/true);
  add_history_parts(model.forward_history, parts);
  add_history_parts(model.backward_history, parts);
  add_buffer_parts(model, parts);
  save_checkpoint(rank, checkpoint_folder(rank.config), {step, masters.updates()}, parts);
}

int64_t load_state(ModelState& model, const BucketLayout& layout, Masters& masters) {
  Rank& rank = model.rank;
  const bool with_optimizer = rank.config.resume_optimizer;
  std::vector<StatePart> parts = parameter_parts(rank.config, layout, masters, with_optimizer);
  const Tensor forward = add_history_parts(model.forward_history, parts);
  const Tensor backward = add_history_parts(model.backward_history, parts);
  add_buffer_parts(model, parts);
  const Progress progress = load_checkpoint(checkpoint_folder(rank.config), parts);
  masters.restored(with_optimizer ? progress.optimizer_updates : 0);
  restore_history(rank, model.forward_history, forward);
  restore_history(rank, model.backward_history, backward);
  rank.features.count("checkpoint.load");
  return progress.step;
}

}  // namespace reference
