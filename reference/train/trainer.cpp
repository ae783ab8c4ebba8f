#include "train/trainer.h"

#include <cmath>

#include "base/error.h"
#include "train/saved_state.h"

namespace reference {
namespace {

std::deque<Chunk> build_chunks(ModelState& model) {
  const Rank& rank = model.rank;
  std::deque<Chunk> chunks;
  for (int64_t chunk = 0; chunk < rank.config.vpp; ++chunk) {
    chunks.emplace_back(model, chunk * rank.config.pp + rank.pp.rank());
  }
  model.forward_history.allocate();
  model.backward_history.allocate();
  return chunks;
}

}  // namespace

Trainer::Trainer(Rank& rank, Transport& transport, Record& record)
    : rank_(rank),
      config_(rank.config),
      transport_(transport),
      record_(record),
      model_(rank),
      chunks_(build_chunks(model_)),
      layout_(config_, model_.parameters),
      gradients_(rank, layout_),
      masters_(rank, layout_),
      weights_(rank, layout_, model_.forward_history),
      pipeline_(rank, /*forward_only=*/false),
      data_(config_, "training"),
      capture_(rank, layout_, record),
      trace_(rank, record),
      gemm_log_(rank, record),
      scale_log_(rank, record),
      update_log_(rank, layout_, masters_, record),
      statistics_(rank) {
  model_.before_use = [this](const Parameter& parameter) { weights_.require(parameter); };
  model_.after_last_gradient = [this](const Parameter& parameter) {
    gradients_.mark_complete(parameter);
  };
  model_.observers = {&capture_, &trace_, &gemm_log_, &scale_log_, &statistics_};
}

void Trainer::run() {
  const int64_t done = config_.phase == Phase::kResume ? resume() : 0;
  weights_.publish(masters_.values());
  if (config_.eval_first && done == 0) evaluate(0);

  const int64_t last = config_.last_step();
  for (int64_t step = done + 1; step <= last; ++step) {
    train_step(step);
    if (step == config_.eval_at) evaluate(step);
    if (step == config_.save_at || (step == last && config_.phase == Phase::kSave)) save(step);
  }
  weights_.synchronize();
}

int64_t Trainer::resume() {
  const int64_t step = load_state(model_, layout_, masters_);
  if (step != config_.resume_at) {
    fail("the checkpoint is of step ", step, ", but resume_at is ", config_.resume_at,
         "; make them agree");
  }
  if (!config_.resave) return step;
  weights_.publish(masters_.values());
  save(step);
  rank_.features.count("checkpoint.resave");
  const Tensor saved = at::ones({1}, rank_.numerics.options(at::kFloat));
  rank_.world.sum("checkpoint complete", saved);
  saved.item<float>();  // reading it is the barrier
  return load_state(model_, layout_, masters_);
}

// As in Megatron, gathers that overlap would have left to the next step are forced first.
void Trainer::save(int64_t step) {
  weights_.synchronize();
  save_state(model_, layout_, masters_, step);
}

void Trainer::train_step(int64_t step) {
  const std::vector<Microbatch> batches = data_.microbatches(rank_, step);
  capture_.begin_step(step, batches);
  trace_.begin_step(step);
  gemm_log_.begin_step(step);
  statistics_.begin_step(step);
  gradients_.begin_step();
  const Tensor loss = run_microbatches(pipeline_, batches, PassMode::kTrain);
  gradients_.finish();
  if (!config_.te_scaling) {
    scale_log_.update(model_.forward_history);
    scale_log_.update(model_.backward_history);
  }
  Tensor totals = at::stack({loss, gradients_.squared_norm()});
  rank_.world.sum("loss and squared norm", totals);

  // The step's first wait for the device.
  totals = totals.cpu();
  const double norm = reported(std::sqrt(totals[1].item<double>()));
  transport_.check();
  write_statistics(step);
  scale_log_.finish_step(step);
  update(norm);
  capture_.finish_step();
  trace_.finish_step();
  gemm_log_.finish_step();
  record_.write_tensors(step);
  record_.write("step", {{"step", step},
                         {"microbatches", config_.global_batch / config_.micro_batch},
                         {"metrics",
                          {{"loss", record_number(reported(totals[0].item<double>()))},
                           {"grad_norm", record_number(norm)}}}});
  record_.flush();
  weights_.publish(masters_.values());
}

void Trainer::update(double norm) {
  const Tensor& gradients = gradients_.owned();
  capture_.before_update(masters_, gradients);
  update_log_.before_step(gradients);
  masters_.step(gradients, norm);
  update_log_.after_step(gradients);
  for (const Buffer& buffer : model_.buffers) buffer.update();
  capture_.after_update(masters_, model_.buffers);
}

void Trainer::evaluate(int64_t step) {
  rank_.features.count("eval");
  weights_.synchronize();
  Pipeline pipeline(rank_, /*forward_only=*/true);
  const Tensor loss = run_microbatches(
      pipeline, Dataset(config_, "validation").microbatches(rank_, 1), PassMode::kEvaluate);
  rank_.world.sum("validation loss", loss);
  record_.write("eval", {{"step", step},
                         {"metrics", {{"loss", record_number(reported(loss.item<double>()))}}}});
}

Tensor Trainer::run_microbatches(Pipeline& pipeline, const std::vector<Microbatch>& batches,
                                 PassMode mode) {
  Tensor loss = at::zeros({}, rank_.numerics.options(at::kDouble));
  pipeline.run([&](const Action& action, const Tensor& input) {
    Chunk& chunk = chunks_[action.block / config_.pp];
    const Microbatch& batch = batches[action.microbatch];
    Tensor output =
        action.is_forward ? chunk.forward(input, batch, mode) : chunk.backward(input, batch);
    if (action.is_forward && chunk.has_head() && rank_.tp.rank() == 0) loss.add_(output);
    // TransformerEngine updates delayed scales after each chunk's forward and backward pass.
    if (config_.te_scaling && mode == PassMode::kTrain) {
      scale_log_.update(action.is_forward ? model_.forward_history : model_.backward_history);
    }
    return output;
  });
  return loss;
}

void Trainer::write_statistics(int64_t step) {
  for (const auto& [site, values] : statistics_.finish_step()) {
    if (site->groups->all.rank() != 0) continue;
    const bool is_weight = site->kind == TensorKind::kWeight;
    nlohmann::json line{
        {"step", step}, {"name", site->name}, {"role", is_weight ? "master" : name_of(site->kind)}};
    if (is_weight && !config_.exact()) line["via"] = "BF16";
    for (const auto& [name, value] : values) line["values"][name] = record_number(value);
    record_.write("stats", std::move(line));
  }
}

// The norm is summed in float64. Rounding it to fp32 in native numerics hides the order of that
// sum, which the layout of the buckets would otherwise bring into the clipped gradients' bits.
double Trainer::reported(double value) const {
  return config_.exact() ? value : static_cast<float>(value);
}

}  // namespace reference
