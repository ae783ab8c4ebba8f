#include <cmath>

#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string against(const ToyRun& run, const ToyRun& plain, const NoiseBand* band = nullptr) {
  const FinishedRun baseline = plain.examined();
  return told(run.check("baseline", {&baseline, nullptr, band}));
}

std::shared_ptr<const NoiseBand> band_of(double shift) {
  const FinishedRun moved = ToyRun(1, false, shift).examined();
  return measure_noise(ToyRun(1, false).examined(), {&moved});
}

TEST(Baseline, ExactAllowsOnlyFloat64Noise) {
  EXPECT_EQ(against(ToyRun(4, true, 1e-13), ToyRun()), "pass");
  EXPECT_THAT(against(ToyRun(4, true, 1e-8), ToyRun()),
              HasSubstr("initial weights must not depend on the layout"));
}

TEST(Baseline, EvaluationsAreThoseOfABaselineThatEvaluates) {
  const auto evaluating = [](int ranks, int step, double loss) {
    ToyRun run(ranks);
    run.add(0, {{"type", "eval"}, {"step", step}, {"metrics", {{"loss", loss}}}});
    return run;
  };
  const FinishedRun baseline = ToyRun().examined();
  const FinishedRun evaluator = evaluating(1, 2, 4.5).examined();
  const auto judged = [&](const ToyRun& run) {
    return told(run.check("baseline", {.baseline = &baseline, .evaluator = &evaluator}));
  };
  EXPECT_EQ(judged(evaluating(2, 2, 4.5)), "pass");
  EXPECT_THAT(judged(evaluating(2, 2, 9)), StartsWith("step 2: evaluation loss is 9, and 4.5"));
  EXPECT_THAT(judged(evaluating(2, 1, 4.5)),
              StartsWith("step 2: the evaluation's loss is missing"));
}

TEST(Baseline, TheCauseComesBeforeItsEffects) {
  ToyRun run(2);
  scale_values(run.tensor(0, 2, kFirstWeight, "grad"), 2);
  scale_values(run.tensor(1, 2, kSecondWeight, "grad"), 2);
  scale_values(run.tensor(0, 3, kFirstWeight, "master"), 1.001);
  run.line(0, {{"type", "step"}, {"step", 2}}).json["metrics"]["grad_norm"] = 3;
  const FinishedRun baseline = ToyRun().examined();
  const Verdict verdict = judge(run.examined(), {&baseline});
  Strings order;
  for (const Failure& failure : result_of(verdict, "baseline").failures)
    order.push_back(failure.tensor + " " + failure.role);
  EXPECT_THAT(order, testing::ElementsAre("layers.10.fc.weight grad", "layers.2.fc.weight grad",
                                          " grad_norm", "layers.2.fc.weight master"));
  EXPECT_THAT(told(result_of(verdict, "baseline")),
              StartsWith("step 2, layers.10.fc.weight, rank 1"));
  EXPECT_EQ(verdict.evidence["divergence"]["steps"], Json({1, 2, 3}));
  EXPECT_EQ(verdict.evidence["curves"]["loss"]["baseline"], Json({5, 4, 3}));

  run.tensor(0, 1, kFirstWeight, "master").json["order"] = 2;
  run.tensor(0, 1, kSecondWeight, "master").json["order"] = 1;
  EXPECT_THAT(against(run, ToyRun()), StartsWith("step 2, layers.2.fc.weight"));
}

TEST(Baseline, BytesAreComparedOneByOneButZeroHasNoSign) {
  ToyRun run;
  ToyRun plain;
  for (ToyRun* side : {&run, &plain}) {
    edit<double>(side->tensor(0, 3, kFirstWeight, "master"), 0, [](double) { return 0; });
    edit<uint8_t>(side->tensor(0, 3, kFirstWeight, "fp8"), 0,
                  [&](uint8_t) { return side == &run ? 0x80 : 0; });
  }
  EXPECT_EQ(against(run, plain), "pass");
  edit<uint8_t>(run.tensor(0, 3, kFirstWeight, "fp8"), 0, [](uint8_t) { return 1; });
  EXPECT_THAT(against(run, plain), HasSubstr("1 of 32 `fp8` bytes differ"));
}

TEST(Baseline, ATensorThatIsOnlyNoiseIsMeasuredAgainstItsRole) {
  ToyRun run;
  ToyRun plain;
  scale_values(run.tensor(0, 1, kNormWeight, "grad"), -1e-17);
  scale_values(plain.tensor(0, 1, kNormWeight, "grad"), 1e-17);
  EXPECT_EQ(against(run, plain), "pass");
}

TEST(Baseline, AnAmaxLocatesADivergenceAtAStepWithNoTensors) {
  ToyRun run;
  run.line(0, {{"type", "scales"}, {"step", 2}}).json["quantizers"][kFirstWeight][1] = 9;
  EXPECT_THAT(against(run, ToyRun()),
              StartsWith("step 2, layers.2.fc.weight, rank 0: the amax is 9"));
}

TEST(Baseline, WhatEitherSideLacksFails) {
  for (const Json& fields : {Json{{"role", "grad"}}, Json{{"name", kNormWeight}},
                             Json{{"type", "tensor"}}, Json{{"type", "scales"}}}) {
    ToyRun poor;
    ToyRun rich;
    poor.recipe = rich.recipe = Json::array();
    poor.drop(fields);
    EXPECT_THAT(against(poor, rich), HasSubstr("is missing, but the baseline has it"));
    EXPECT_THAT(against(rich, poor), HasSubstr("the baseline has no"));
  }
  ToyRun run;
  run.line(0, {{"type", "step"}, {"step", 2}}).json["metrics"].erase("grad_norm");
  EXPECT_EQ(against(run, ToyRun()), "step 2: grad_norm is missing, but the baseline has it");
}

TEST(Baseline, DependantsOfAFailedBaselineAreNeitherGreenNorBlamed) {
  ToyRun plain;
  plain.outcome.phases[0].processes[0].exit_code = 1;
  const FinishedRun baseline = plain.examined();
  const Verdict verdict = judge(ToyRun(2).examined(), {&baseline});
  EXPECT_FALSE(verdict.passed());
  EXPECT_EQ(verdict.blocked_by, "toy/tp=1");
}

TEST(Baseline, NativeFindsAShardThatIsNeverUpdated) {
  ToyRun run(2, false);
  run.tensor(1, 3, kFirstWeight, "master").arrays = run.tensor(1, 1, kFirstWeight, "master").arrays;
  EXPECT_THAT(
      against(run, ToyRun(1, false), band_of(0.01).get()),
      StartsWith("step 3, layers.2.fc.weight, rank 1: this piece of the weight was never updated"));
}

TEST(Baseline, AnExpertMayStandStillOnlyIfItGotNoToken) {
  constexpr const char* kExpert = "layers.2.fc1.expert5.weight";
  ToyRun run(1, false);
  ToyRun baseline(1, false);
  for (ToyRun* each : {&run, &baseline}) {
    for (TestLine& line : each->lines) {
      if (line.json.value("name", "") == kFirstWeight) line.json["name"] = kExpert;
      if (line.json.contains("quantizers") && line.json["quantizers"].contains(kFirstWeight))
        line.json["quantizers"] = {{kExpert, line.json["quantizers"][kFirstWeight]}};
    }
    scale_values(each->tensor(0, 1, kExpert, "grad"), 0);
  }
  run.tensor(0, 3, kExpert, "master").arrays = run.tensor(0, 1, kExpert, "master").arrays;
  EXPECT_THAT(against(run, baseline, band_of(0.01).get()), HasSubstr("was never updated"));
  for (const int step : {2, 3}) scale_values(run.tensor(0, step, kExpert, "grad"), 0);
  EXPECT_EQ(against(run, baseline, band_of(0.01).get()), "pass");
}

TEST(Baseline, OneNoisyElementDoesNotWidenEveryGradientsBand) {
  ToyRun moved(1, false, 0.01);
  edit<double>(moved.tensor(0, 1, kNormWeight, "grad"), 0,
               [](double value) { return value + 0.15; });
  const FinishedRun perturbed = moved.examined();
  const auto band = measure_noise(ToyRun(1, false).examined(), {&perturbed});
  ToyRun run(2, false);
  scale_values(run.tensor(1, 1, kFirstWeight, "grad"), 0.5);
  EXPECT_THAT(against(run, ToyRun(1, false), band.get()),
              testing::AllOf(StartsWith("step 1, layers.2.fc.weight, rank 1"),
                             HasSubstr("of its norm away")));
}

TEST(Baseline, AUselessBandIsNeverAnExcuse) {
  EXPECT_THAT(against(ToyRun(2, false, 1e-2), ToyRun(1, false), band_of(0).get()),
              HasSubstr("the trainer ignores `perturb`"));
  EXPECT_THAT(against(ToyRun(2, false), ToyRun(1, false), band_of(0.5).get()),
              HasSubstr("too wide to tell anything"));
}

TEST(Baseline, EachMetricHasItsOwnStatedTolerance) {
  ToyRun run(2, false);
  for (TestLine& line : run.lines) {
    if (line.json["type"] != "step") continue;
    for (Json& metric : line.json["metrics"]) metric = 1.02 * metric.get<double>();
  }
  EXPECT_TRUE(needs_noise_band(run.examined().spec));
  run.tolerance = {{"loss", "5%"}, {"grad_norm", {{"atol", 0.1}}}};
  EXPECT_TRUE(needs_noise_band(run.examined().spec)) << "for the gradients";
  const auto band = band_of(0.01);
  EXPECT_EQ(against(run, ToyRun(1, false), band.get()), "pass");
  run.tolerance["grad_norm"] = 0.01;
  EXPECT_THAT(against(run, ToyRun(1, false), band.get()),
              StartsWith("step 1: grad_norm is 2.04, and 2 in the baseline"));
  run.tolerance = {{"lm loss", 0.05}, {"grad_nrom", 0.05}};
  EXPECT_THAT(against(run, ToyRun(1, false)), HasSubstr("did you mean `grad_norm`"));
  run.tolerance.erase("grad_nrom");
  EXPECT_EQ(against(run, ToyRun(1, false), band.get()), "pass");
  run.tolerance = {{"accuracy", 0.05}, {"default", "ignore"}};
  EXPECT_THAT(against(run, ToyRun(1, false)), HasSubstr("nothing could be compared"));
}

TEST(Twin, OneUlpFailsEvenInNative) {
  const FinishedRun twin = ToyRun(2, false).examined();
  ToyRun run(2, false);
  run.tolerance = {{"default", 0.1}};
  EXPECT_EQ(told(run.check("twin", {nullptr, &twin})), "pass");
  edit<double>(run.tensor(1, 3, kSecondWeight, "grad"), 0,
               [](double value) { return std::nextafter(value, 9); });
  EXPECT_THAT(told(run.check("twin", {nullptr, &twin})),
              StartsWith("step 3, layers.10.fc.weight, rank 1: 1 of 32"));
}

TEST(Twin, ComparesWhatAToleranceExemptsFromDefaultIgnore) {
  const FinishedRun twin = ToyRun(2, false).examined();
  ToyRun run(2, false);
  run.tolerance = {{"default", "ignore"}, {"loss", 0.1}};
  for (const int rank : {0, 1})
    run.line(rank, {{"type", "step"}, {"step", 2}}).json["metrics"]["loss"] = 4.001;
  EXPECT_THAT(told(run.check("twin", {nullptr, &twin})), StartsWith("step 2: loss is 4.001"));
}

TEST(Baseline, ALaterToleranceReplacesAnEarlierOne) {
  ToyRun run;
  run.line(0, {{"type", "step"}, {"step", 2}}).json["metrics"]["grad_norm"] = 3;
  run.tolerance = Json::array({{{"grad_norm", 0.1}}, {{"grad_norm", "ignore"}}});
  EXPECT_EQ(against(run, ToyRun()), "pass");
}

}  // namespace
}  // namespace fp8check
