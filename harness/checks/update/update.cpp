// `update`: the gradient norm is that of the recorded gradients, and AdamW takes each master to the
// next. It needs no other run, so it also finds a fault that every layout shares.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/checks/check.h"
#include "harness/checks/compare/difference.h"

namespace fp8check {
namespace {

constexpr double kClipGuard = 1e-6;  // added to the norm, as in PyTorch and Megatron

// The rounding of a correct trainer: as shares of a weight, and of a sum or of the learning rate.
struct Rounding {
  double of_weight;
  double of_sum;
};
constexpr Rounding kOfFloat64{1e-14, 1e-9};
constexpr Rounding kOfFloat32{5e-7, 1e-4};

struct Optimizer {
  explicit Optimizer(const StatedOptimizer& stated)
      : decays_vectors(stated.decays_vectors.value_or(false)),
        clip(stated.clip.value_or(0)),
        restart_after(stated.restart_after) {
    for (auto [name, field] :
         {std::pair("lr", &lr), std::pair("beta1", &beta1), std::pair("beta2", &beta2),
          std::pair("eps", &eps), std::pair("weight_decay", &weight_decay)}) {
      if (stated.settings.contains(name)) *field = stated.settings.at(name);
    }
  }

  double lr = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool decays_vectors;
  double clip;
  int restart_after;
};

// The constants of one step.
struct AdamStep {
  int number;
  bool restarts;
  double lr;
  double clip_factor;
  double first_correction;  // 1 - beta1^updates
  double second_correction;
};

std::optional<double> reported(const Record& record, const std::string& metric, int step) {
  const auto readings = record.metrics.find(metric);
  if (readings == record.metrics.end() || !readings->second.contains(step)) return std::nullopt;
  return readings->second.at(step).value;
}

// By step; NaN where a gradient is not finite or has a gap, which other checks report.
std::map<int, double> gradient_norms(const Record& record) {
  std::map<int, double> norms;
  for (const auto& [key, tensor] : record.tensors) {
    if (key.role == Role::kGrad)
      norms[key.step] = std::hypot(norms[key.step], tensor.gap ? NAN : tensor.norm);
  }
  return norms;
}

// Gives the number of steps that report a norm.
int64_t check_norms(const std::map<int, double>& norms, Rounding rounding,
                    const CheckInput& input) {
  int64_t compared = 0;
  for (const auto& [step, norm] : norms) {
    const std::optional<double> stated = reported(input.record, "grad_norm", step);
    if (!stated) continue;
    ++compared;
    if (!(std::abs(*stated - norm) > rounding.of_sum * norm)) continue;
    input.findings.add_for_metric(
        "grad_norm", step,
        fmt::format("grad_norm is {}, but the gradients have the norm {}\nevery "
                    "element must count once, whoever holds it",
                    *stated, norm));
  }
  return compared;
}

// From step 1 on, for as long as the next step was captured too: the moments need every gradient.
std::vector<AdamStep> replayable_steps(const std::map<int, double>& norms, const Optimizer& adam,
                                       const Record& record) {
  std::vector<AdamStep> steps;
  int updates = 0;
  for (int step = 1; norms.contains(step) && norms.contains(step + 1); ++step) {
    const double norm = norms.at(step);
    if (!std::isfinite(norm)) break;
    updates = step == adam.restart_after + 1 ? 1 : updates + 1;
    steps.push_back({step, updates == 1, reported(record, "lr", step).value_or(adam.lr),
                     adam.clip > 0 ? std::min(1.0, adam.clip / (norm + kClipGuard)) : 1,
                     1 - std::pow(adam.beta1, updates), 1 - std::pow(adam.beta2, updates)});
  }
  return steps;
}

// One weight through those steps, a chunk at a time. Each update starts from the recorded master.
class Replay {
 public:
  Replay(const Optimizer& adam, Rounding rounding, const Tensor& first)
      : adam_(adam),
        rounding_(rounding),
        decay_(first.shape.size() > 1 || adam.decays_vectors ? adam.weight_decay : 0),
        first_(first) {}

  void add(const AdamStep& step, const Tensor& grad, const Tensor& next) {
    updates_.push_back({step, TensorReader(grad), TensorReader(next)});
  }

  void run(const std::string& name, Findings& findings) {
    TensorReader start(first_);
    for_each_chunk(first_.count(), [&](int64_t global, int64_t length) {
      start.values(global, length, master_.data());
      for (Update& update : updates_) advance(update, global, length);
    });
    for (Update& update : updates_) {
      if (update.wrong == 0) continue;
      return findings.add(
          {update.step.number + 1, name, Role::kMaster}, update.next.rank_at(update.first),
          fmt::format("{} of {} values are not AdamW's update of step {}\nfirst at {}: {}",
                      with_commas(update.wrong), with_commas(first_.count()), update.step.number,
                      position_text(first_.shape, update.first), update.values));
    }
  }

 private:
  struct Update {
    AdamStep step;
    TensorReader grad;
    TensorReader next;
    int64_t wrong = 0;
    int64_t first = 0;
    std::string values;  // of the first that is wrong
  };

  void advance(Update& update, int64_t global, int64_t length) {
    const AdamStep& step = update.step;
    Chunk<double> grad;
    Chunk<double> next;
    update.grad.values(global, length, grad.data());
    update.next.values(global, length, next.data());
    for (int64_t i = 0; i < length; ++i) {
      const double g = grad[i] * step.clip_factor;
      mean_[i] = (step.restarts ? 0 : adam_.beta1 * mean_[i]) + (1 - adam_.beta1) * g;
      square_[i] = (step.restarts ? 0 : adam_.beta2 * square_[i]) + (1 - adam_.beta2) * g * g;
      const double deviation = std::sqrt(square_[i] / step.second_correction) + adam_.eps;
      const double before = std::exchange(master_[i], next[i]);
      const double move =
          -step.lr * (decay_ * before + mean_[i] / step.first_correction / deviation);
      const double allowed = rounding_.of_weight * std::abs(before) + rounding_.of_sum * step.lr;
      if (!(std::abs(next[i] - before - move) > allowed) || update.wrong++ > 0) continue;
      update.first = global + i;
      update.values = fmt::format("{} moved by {}, expected {}", before, next[i] - before, move);
    }
  }

  const Optimizer& adam_;
  Rounding rounding_;
  double decay_;
  const Tensor& first_;
  std::vector<Update> updates_;
  Chunk<double> master_;
  Chunk<double> mean_;
  Chunk<double> square_;
};

// Whether `other` is there to be used with the master `first`. A gap is for `replicas` to report.
bool fits_master(const TensorKey& key, const Tensor* other, const Tensor& first,
                 Findings& findings) {
  if (other == nullptr || other->shape == first.shape) return other != nullptr;
  findings.add(key, std::nullopt,
               fmt::format("`{}` has the shape {}, but the first master has {}", key.role,
                           extents_text(other->shape), extents_text(first.shape)));
  return false;
}

// A frozen weight has no gradient. One that moves has a gradient that the record lacks.
void require_frozen(const TensorKey& key, const Tensor& before, const Tensor& after,
                    Findings& findings) {
  if (count_changed(before, after, Region::whole(before.shape), 1) == 0) return;
  findings.add(
      key, std::nullopt,
      fmt::format("the weight changed, though step {} has no `grad` for it", key.step - 1));
}

// Gives the number of updates that were replayed.
int64_t check_weight(const std::string& name, const Tensor& first,
                     const std::vector<AdamStep>& steps, Replay& replay, const CheckInput& input) {
  const Record& record = input.record;
  const Tensor* before = &first;
  int64_t replayed = 0;
  for (const AdamStep& step : steps) {
    const TensorKey grad_key{step.number, name, Role::kGrad};
    const TensorKey next_key{step.number + 1, name, Role::kMaster};
    const Tensor* grad = record.whole_tensor(grad_key);
    const Tensor* next = record.whole_tensor(next_key);
    if (!fits_master(next_key, next, first, input.findings)) break;
    if (grad == nullptr) require_frozen(next_key, *before, *next, input.findings);
    if (!fits_master(grad_key, grad, first, input.findings)) break;
    replay.add(step, *grad, *next);
    before = next;
    ++replayed;
  }
  replay.run(name, input.findings);
  return replayed;
}

}  // namespace

CheckSummary check_update(const CheckInput& input) {
  if (!input.spec.optimizer) return CheckSummary::no_evidence("the manifest has no `optimizer`");
  const Optimizer adam(*input.spec.optimizer);
  const Record& record = input.record;
  const std::map<int, double> norms = gradient_norms(record);
  if (norms.empty()) {
    input.findings.add(
        {.message = "the manifest has an `optimizer`, but the record has no `grad`"});
    return {};
  }
  const Rounding rounding = input.spec.exact ? kOfFloat64 : kOfFloat32;
  const int64_t compared = check_norms(norms, rounding, input);

  const std::vector<AdamStep> steps = replayable_steps(norms, adam, record);
  int64_t updates = 0;
  for (const auto& [key, first] : record.tensors) {
    if (key.step != 1 || key.role != Role::kMaster || first.gap) continue;
    Replay replay(adam, rounding, first);
    updates = std::max(updates, check_weight(key.name, first, steps, replay, input));
  }
  if (compared == 0 && updates == 0) {
    const std::string why = "no step has a `grad_norm`, and no update could be replayed";
    if (steps.empty()) return CheckSummary::no_evidence(why);
    if (input.findings.empty())
      input.findings.add(
          {.message = why + "\nrecord each weight's `master` and `grad` under one name"});
  }
  return {.basis = "tolerance",
          .note = fmt::format("the norm at {}, and {}", counted(compared, "step"),
                              counted(updates, "update"))};
}

}  // namespace fp8check
