#include <cmath>

#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

// One weight with the gradients (3, -4) and then (0.3, 0.4). The masters are torch.optim.AdamW's.
ToyRun adam_run(const Extents& shape = {1, 2}) {
  ToyRun run;
  run.drop({{"type", "tensor"}});
  run.optimizer = {{"lr", 0.1}, {"weight_decay", 0.5}, {"clip", 1}};
  const std::vector<std::vector<double>> grads{{3, -4}, {0.3, 0.4}, {0, 1}};
  const std::vector<std::vector<double>> masters{
      {1, 2}, {0.8500000016666669, 1.9999999987499997}, {0.7142820367409741, 1.9266336946327338}};
  for (int step = 1; step <= 3; ++step) {
    for (const std::string role : {"master", "grad"}) {
      run.add(0,
              {{"type", "tensor"}, {"step", step}, {"name", "w"}, {"role", role}, {"shape", shape}},
              {{"data", test_array("F64", shape, (role == "grad" ? grads : masters)[step - 1])}});
    }
    run.line(0, {{"type", "step"}, {"step", step}}).json["metrics"]["grad_norm"] =
        std::hypot(grads[step - 1][0], grads[step - 1][1]);
  }
  return run;
}

std::string update_with(const Json& fields) {
  ToyRun run = adam_run();
  run.optimizer.update(fields);
  return told(run.check("update"));
}

TEST(Update, ReplaysAdamWOverConsecutiveCaptures) {
  const CheckResult result = adam_run().check("update");
  EXPECT_EQ(told(result), "pass");
  EXPECT_EQ(result.compared, "whole weights at steps 1-2; the gradient norm at steps 1-3");
  EXPECT_THAT(result.not_compared, testing::ElementsAre(StartsWith("the update at step 3:")));
}

TEST(Update, FindsEachConstantThatIsNotTheRequestedOne) {
  const std::string first = "step 2, w, rank 0: 2 of 2 values are not AdamW's update of step 1";
  EXPECT_THAT(update_with({{"lr", 0.1000001}}), StartsWith("step 2, w, rank 0: 1 of 2 values"))
      << "the second value's decay cancels its step";
  EXPECT_THAT(update_with({{"weight_decay", 0}}), StartsWith(first));
  EXPECT_THAT(update_with({{"eps", 1e-6}}), StartsWith(first));
  for (const Json& later :
       {Json{{"beta1", 0.8}}, Json{{"beta2", 0.95}}, Json{{"restart_after", 1}}})
    EXPECT_THAT(update_with(later), StartsWith("step 3, w")) << later;
  EXPECT_THAT(update_with({{"clip", 0}}), HasSubstr("are not AdamW's update"));
}

TEST(Update, VectorsDecayOnlyIfTheManifestSaysSo) {
  ToyRun run = adam_run({2});
  EXPECT_THAT(told(run.check("update")), StartsWith("step 2, w"));
  run.optimizer["decay"] = "all";
  EXPECT_EQ(told(run.check("update")), "pass");
}

TEST(Update, AWeightThatMustLearnNeedsAGradientAtSomeStep) {
  const auto verdict = [](const std::string& name, const std::string& trains,
                          const std::vector<double>& grads) {
    ToyRun run = adam_run();
    run.optimizer["trains"] = trains;
    for (int step = 1; step <= std::ssize(grads); ++step) {
      run.add(
          0, {{"type", "tensor"}, {"step", step}, {"name", name}, {"role", "grad"}, {"shape", {1}}},
          {{"data", test_array<double>("F64", {1}, {grads[step - 1]})}});
    }
    return told(run.check("update"));
  };
  EXPECT_THAT(verdict("bias", "*", {0, 0, 0}),
              StartsWith("step 1, bias: `grad` is zero at steps 1-3"));
  EXPECT_EQ(verdict("bias", "*", {0, 0, 1e-20}), "pass");
  EXPECT_EQ(verdict("bias", "*", {0}), "pass");
  EXPECT_EQ(verdict("bias", "w", {0, 0, 0}), "pass");
  EXPECT_EQ(verdict("mlp.experts.1.bias", "*", {0, 0, 0}), "pass");
}

TEST(Update, ReplaysNothingWhereOnlyTheWeightsThatLearnAreStated) {
  ToyRun run = adam_run();
  run.optimizer = {{"trains", "*"}};
  EXPECT_EQ(run.check("update").status, Status::kNotApplicable);
  run.optimizer["clip"] = 0;
  EXPECT_THAT(told(run.check("update")), testing::HasSubstr("the learning rate is unknown"));
}

TEST(Update, TakesTheLearningRateThatAStepReports) {
  ToyRun run = adam_run();
  run.optimizer["lr"] = 7;
  for (const int step : {1, 2})
    run.line(0, {{"type", "step"}, {"step", step}}).json["metrics"]["lr"] = 0.1;
  EXPECT_EQ(told(run.check("update")), "pass");
}

TEST(Update, TheNormIsThatOfTheGradients) {
  ToyRun run = adam_run();
  run.line(0, {{"type", "step"}, {"step", 3}}).json["metrics"]["grad_norm"] = 1.00001;
  EXPECT_THAT(told(run.check("update")), StartsWith("step 3: grad_norm is 1.00001, but"));
  run.spec.exact = false;
  EXPECT_EQ(told(run.check("update")), "pass") << "fp32 sums are that far off";
}

TEST(Update, NeedsAnOptimizerAndThenGradients) {
  EXPECT_EQ(told(ToyRun().check("update")), "n/a");
  ToyRun run = adam_run();
  run.drop({{"role", "grad"}});
  EXPECT_THAT(told(run.check("update")), HasSubstr("the record has no `grad`"));
  run.optimizer["beta1"] = 1;
  EXPECT_THAT(refusal([&] { run.examined(); }), HasSubstr("`beta1` of `optimizer` cannot be 1"));
}

TEST(Update, NeverPassesWithNothingCompared) {
  ToyRun run = adam_run();
  run.drop({{"role", "master"}});
  EXPECT_EQ(run.check("update").compared, "the gradient norm at steps 1-3");
  for (int step = 1; step <= 3; ++step)
    run.line(0, {{"type", "step"}, {"step", step}}).json["metrics"].erase("grad_norm");
  EXPECT_THAT(told(run.check("update")), HasSubstr("no update could be replayed"));
  run.drop({{"type", "tensor"}, {"step", 2}});
  EXPECT_EQ(told(run.check("update")), "n/a") << "no two steps in a row were captured";
}

TEST(Update, AGradientOfAnotherShapeFails) {
  ToyRun run = adam_run();
  TestLine& grad = run.tensor(0, 1, "w", "grad");
  grad.json["shape"] = grad.arrays["data"].shape = {2, 1};
  EXPECT_EQ(told(run.check("update")),
            "step 1, w: `grad` has the shape [2, 1], but the first master has [1, 2]");
}

TEST(Update, AWeightWithNoGradientMustStandStill) {
  ToyRun run = adam_run();
  for (int step = 1; step <= 3; ++step) {
    run.lines.push_back(run.tensor(0, 1, "w", "master"));
    run.lines.back().json.update({{"name", "frozen"}, {"step", step}});
  }
  EXPECT_EQ(told(run.check("update")), "pass");
  scale_values(run.tensor(0, 2, "frozen", "master"), 0.95);
  EXPECT_THAT(told(run.check("update")), StartsWith("step 2, frozen, rank 0: the weight changed"));
}

}  // namespace
}  // namespace fp8check
