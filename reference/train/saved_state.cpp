#include "train/saved_state.h"

#include "checkpoint/checkpoint.h"

namespace reference {
namespace {

std::filesystem::path checkpoint_folder(const Config& config) {
  return std::filesystem::path(config.scratch) / "checkpoint";
}

std::vector<StatePart> optimizer_parts(const Rank& rank, const BucketLayout& layout,
                                       const AdamW::State& state, bool with_moments) {
  std::vector<StatePart> parts;
  for (const Fragment& fragment : layout.fragments()) {
    const Parameter& parameter = *fragment.parameter;
    const auto add = [&](const char* role, const Tensor& flat_state) {
      parts.push_back({parameter.name + ":" + role, parameter.placement, fragment.elements,
                       fragment.in(flat_state), !is_first_holder(rank, parameter)});
    };
    add("master", state.master);
    if (!with_moments) continue;
    add("adam_m", state.exp_avg);
    add("adam_v", state.exp_avg_sq);
  }
  return parts;
}

// A row for each quantizer: its scale, its inverse scale and its past amaxes.
Tensor add_history_parts(const Rank& rank, const AmaxHistory& history,
                         std::vector<StatePart>& parts) {
  const Scales& scales = history.scales();
  Tensor rows =
      at::cat({scales.scale.unsqueeze(1), scales.scale_inv.unsqueeze(1), history.past()}, 1).cpu();
  for (int64_t slot = 0; slot < rows.size(0); ++slot) {
    parts.push_back({history.names()[slot] + ":delayed_scaling",
                     Placement::whole(1, rows.size(1)),
                     {0, rows.size(1)},
                     rows[slot],
                     rank.stage.rank() != 0});
  }
  return rows;
}

void restore_history(const Rank& rank, AmaxHistory& history, const Tensor& rows) {
  const auto own = [&](const Tensor& columns) {
    return rank.numerics.upload(columns.clone(at::MemoryFormat::Contiguous));
  };
  history.restore({own(rows.select(1, 0)), own(rows.select(1, 1))}, own(rows.slice(1, 2)));
}

}  // namespace

void save_state(ModelState& model, const BucketLayout& layout, const AdamW& optimizer,
                int64_t step) {
  Rank& rank = model.rank;
  std::vector<StatePart> parts =
      optimizer_parts(rank, layout, optimizer.state(), /*with_moments=*/true);
  add_history_parts(rank, model.forward_history, parts);
  add_history_parts(rank, model.backward_history, parts);
  save_checkpoint(rank, checkpoint_folder(rank.config), {step, optimizer.state().updates}, parts);
}

int64_t load_state(ModelState& model, const BucketLayout& layout, AdamW& optimizer) {
  Rank& rank = model.rank;
  const bool with_moments = rank.config.resume_optimizer;
  std::vector<StatePart> parts = optimizer_parts(rank, layout, optimizer.state(), with_moments);
  const Tensor forward = add_history_parts(rank, model.forward_history, parts);
  const Tensor backward = add_history_parts(rank, model.backward_history, parts);
  const Progress progress = load_checkpoint(checkpoint_folder(rank.config), parts);
  optimizer.restored(with_moments ? progress.optimizer_updates : 0);
  restore_history(rank, model.forward_history, forward);
  restore_history(rank, model.backward_history, backward);
  rank.features.count("checkpoint.load");
  return progress.step;
}

}  // namespace reference
