#include "model/moe/router.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <span>

namespace reference {
namespace {

Tensor row_totals(const Tensor& scores) {
  constexpr double kLeastTotal = 1e-20;
  return scores.sum(1, /*keepdim=*/true).add_(kLeastTotal);
}

// The gradient of `scores`, from that of scores / row_totals(scores).
Tensor shares_backward(const Tensor& d_shares, const Tensor& scores) {
  const Tensor totals = row_totals(scores);
  return (d_shares - (d_shares * scores).sum(1, /*keepdim=*/true).div_(totals)).div_(totals);
}

}  // namespace

Tensor choose_largest(const Tensor& scores, int64_t count) {
  constexpr double kTie = 1e-12;  // of the row's largest magnitude
  const Tensor host = scores.cpu().to(at::kDouble).contiguous();
  Tensor choices = dense::empty({host.size(0), count}, at::kLong, at::kCPU);
  auto* next = choices.data_ptr<int64_t>();
  std::vector<int64_t> left;
  for (int64_t token = 0; token < host.size(0); ++token) {
    const std::span row(host.const_data_ptr<double>() + token * host.size(1), host.size(1));
    double margin = 0;
    for (const double score : row) margin = std::fmax(margin, kTie * std::abs(score));
    left.resize(row.size());
    std::iota(left.begin(), left.end(), 0);
    for (int64_t choice = 0; choice < count; ++choice) {
      double best = -std::numeric_limits<double>::infinity();
      for (const int64_t column : left) best = std::fmax(best, row[column]);
      // The best is never below that, and neither is NaN.
      const auto chosen = std::ranges::find_if(
          left, [&](int64_t column) { return !(row[column] < best - margin); });
      *next++ = *chosen;
      left.erase(chosen);
    }
  }
  return choices;
}

Router::Router(ModelState& state, const Module& module)
    : state_(state),
      rank_(state.rank),
      config_(rank_.config),
      weight_(state.add(
          {module, "weight", Placement::whole(config_.experts, config_.hidden), rank_.dense})) {
  const Numerics& numerics = rank_.numerics;
  weight_.sums_over_tp = true;
  if (config_.bias) {
    bias_ = &state.add({module, "bias", Placement::vector(weight_.placement.rows), rank_.dense});
    bias_->sums_over_tp = true;
  }
  if (config_.expert_bias) {
    expert_bias_ = at::zeros({config_.experts}, numerics.options(numerics.wide));
    load_ = at::zeros({config_.experts}, numerics.options(at::kDouble));
    state.buffers.push_back(
        {module.name + ".expert_bias", module, expert_bias_, [this] { update_expert_bias(); }});
  }
  const Tensor tokens = at::tensor(rank_.routed_by(rank_.stage.rank()).indices());
  samples_ = numerics.upload(tokens.floor_divide(config_.seq)
                                 .unsqueeze(1)
                                 .eq(at::arange(config_.micro_batch))
                                 .to(numerics.wide));
}

Tensor Router::scores_of(const Tensor& logits) const {
  return config_.expert_bias ? logits.sigmoid() : logits.softmax(1);
}

Tensor Router::marks_of(const Tensor& choices) const {
  return dense::zeros({choices.size(0), config_.experts}, rank_.numerics.wide, choices.device())
      .scatter_(1, choices, 1);
}

// With one choice, its score is not divided by itself, which would leave the router no gradient.
Routing Router::forward(const Tensor& x, const Pass& pass) {
  const Numerics& numerics = rank_.numerics;
  const std::string& name = weight_.module.name;
  state_.show(name, Flow::kInput, x, pass);
  const Tensor logits =
      dense::product({dense::as(x, numerics.wide)},
                     {dense::as(state_.use(weight_, pass), numerics.wide), /*is_transposed=*/true});
  if (bias_) dense::add_to(logits, state_.use(*bias_, pass));
  const Tensor scores = scores_of(logits);
  const Tensor choices = numerics.upload(
      choose_largest(config_.expert_bias ? scores + expert_bias_ : logits, config_.topk));
  const Tensor chosen = marks_of(choices);
  if (config_.expert_bias && pass.mode == PassMode::kTrain) load_.add_(chosen.sum(0));
  for (const Tensor& tensor : {x, logits, chosen}) pass.save(tensor);
  const Tensor kept = dense::multiply(scores, chosen);
  return {choices, state_.show(name, Flow::kOutput,
                               config_.topk > 1 ? kept / row_totals(kept) : kept, pass)};
}

Tensor Router::backward(const Tensor& d_probabilities, const Pass& pass) {
  const Numerics& numerics = rank_.numerics;
  const std::string& name = weight_.module.name;
  state_.show(name, Flow::kGradOutput, d_probabilities, pass);
  const Tensor chosen = pass.take();
  const Tensor logits = pass.take();
  const Tensor x = dense::as(pass.take(), numerics.wide);
  const Tensor scores = scores_of(logits);
  const Tensor d_scores = dense::multiply(
      config_.topk > 1 ? shares_backward(d_probabilities, scores * chosen) : d_probabilities,
      chosen);
  if (config_.aux_loss > 0) dense::add_to(d_scores, balancing_gradient(logits, scores));
  const Tensor d_logits = config_.expert_bias
                              ? at::sigmoid_backward(d_scores, scores)
                              : at::_softmax_backward_data(d_scores, scores, 1, numerics.wide);
  if (config_.z_loss > 0) dense::add_to(d_logits, z_gradient(logits));

  const Tensor dx = dense::product({d_logits}, {dense::as(weight_.value, numerics.wide)});
  if (bias_) state_.accumulate(*bias_, dense::column_sums(d_logits, numerics.wide), pass);
  state_.accumulate(weight_, dense::product({d_logits, /*is_transposed=*/true}, {x}), pass);
  return state_.show(name, Flow::kGradInput, dense::as(dx, numerics.model), pass);
}

// A sample's loss is  experts / (topk seq^2) sum_e count_e sum_t share_te,  where count_e is how
// many of its tokens would choose e with no expert_bias. The step's is the mean over all samples.
Tensor Router::balancing_gradient(const Tensor& logits, const Tensor& scores) {
  rank_.features.count("aux_loss");
  const Tensor unbiased = marks_of(rank_.numerics.upload(choose_largest(logits, config_.topk)));
  const Tensor counts = dense::product({samples_, /*is_transposed=*/true}, {unbiased});
  rank_.tp.sum("tokens per expert", counts);
  rank_.cp.sum("tokens per expert", counts);
  const int64_t divisor = config_.topk * config_.seq * config_.seq * config_.global_batch;
  const double factor = config_.aux_loss * config_.loss_scale *
                        static_cast<double>(config_.experts) / static_cast<double>(divisor);
  return shares_backward(dense::product({samples_}, {counts}), scores).mul_(factor);
}

// The loss is the mean of logsumexp(logits)^2 over the step's tokens.
Tensor Router::z_gradient(const Tensor& logits) {
  rank_.features.count("z_loss");
  const double factor = 2 * config_.z_loss * config_.loss_scale /
                        static_cast<double>(config_.seq * config_.global_batch);
  return logits.softmax(1).mul_(logits.logsumexp(1, /*keepdim=*/true)).mul_(factor);
}

void Router::update_expert_bias() {
  rank_.features.count("expert_bias");
  rank_.stage.sum(weight_.module.name + " load", load_);
  const Tensor direction = (load_.sum() - load_ * config_.experts).sign();
  expert_bias_.add_(dense::as(direction, rank_.numerics.wide).mul_(config_.expert_bias_rate));
  load_.zero_();
}

}  // namespace reference
