#include <fmt/format.h>

#include <cmath>
#include <random>

#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// A `native` run of one step with two layers, whose matrices are split by rows over the ranks.
struct Gradients {
  Json config = {{"tp", 2}};
  int ranks = 2;
  bool has_casts = false;
  double loss = 5;
  unsigned seed = 1;
  double noise = 0;
  std::map<std::string, double> noises;  // in the place of that
  std::map<std::string, double> gains;
  int gained_rank = -1;
  Strings kinds{"fc1", "fc2", "mlp.router"};
  int64_t side = 48;

  ToyRun run() const {
    ToyRun toy(ranks, false);
    toy.spec.config = config;
    toy.spec.capture = {1};
    toy.spec.phases[0].last_step = 1;
    toy.recipe = Json::array();
    toy.lines.clear();
    for (int rank = 0; rank < ranks; ++rank) {
      toy.add(rank, {{"type", "start"}, {"version", 1}});
      unsigned number = 0;
      for (const int layer : {0, 1}) {
        for (const std::string& kind : kinds)
          add(toy, rank, fmt::format("layers.{}.{}.weight", layer, kind), ++number);
      }
      if (has_casts) {
        toy.add(rank, {{"type", "scales"},
                       {"step", 1},
                       {"quantizers", {{"layers.0.fc1.input", {"E4M3", 1, 448}}}}});
      }
      toy.add(rank, {{"type", "step"}, {"step", 1}, {"metrics", {{"loss", loss}}}});
      toy.add(rank, {{"type", "end"}, {"features", Json::object()}});
    }
    return toy;
  }

  void add(ToyRun& toy, int rank, const std::string& name, unsigned number) const {
    std::mt19937 signal(number);
    std::mt19937 rounding(1000 * seed + number);
    const auto draw = [](std::mt19937& from) { return static_cast<double>(from()) / 0x1p31 - 1; };
    const double size = noises.contains(name) ? noises.at(name) : noise;
    const bool is_gained = gains.contains(name) && (gained_rank < 0 || gained_rank == rank);
    const int64_t count = side * side / ranks;
    std::vector<double> values;
    for (int64_t i = 0; i < side * side; ++i) {
      const double value = draw(signal) + size * draw(rounding);
      if (i / count == rank) values.push_back(value * (is_gained ? gains.at(name) : 1));
    }
    for (const std::string role : {"master", "grad"}) {
      toy.add(rank,
              {{"type", "tensor"},
               {"step", 1},
               {"name", name},
               {"role", role},
               {"order", number},
               {"shape", {side, side}},
               {"offset", {rank * side / ranks, 0}}},
              {{"data", test_array<double>("F64", {side / ranks, side},
                                           role == "grad" ? values : std::vector(count, 1.0))}});
    }
  }

  Gradients plain() const {
    Gradients other{.ranks = 1, .has_casts = has_casts, .kinds = kinds, .side = side};
    other.config = config;
    for (Json& value : other.config) value = 1;
    return other;
  }

  // `measured` is the noise that moved weights cause.
  Verdict judged(double measured = 0) const {
    const FinishedRun baseline = plain().run().examined();
    std::shared_ptr<const NoiseBand> band;
    if (measured > 0) {
      Gradients moved = plain();
      std::tie(moved.noise, moved.seed, moved.loss) = std::tuple(measured, 7, 5.001);
      const FinishedRun perturbed = moved.run().examined();
      band = measure_noise(baseline, {&perturbed});
    }
    return judge(run().examined(), {&baseline, nullptr, band.get()});
  }

  std::string verdict(double measured = 0) const {
    return told(result_of(judged(measured), "baseline"));
  }
};

constexpr double kOtherLoss = 5.0005;

TEST(NativeGradients, APipelineMayChangeOnlyTheOrderOfSums) {
  Gradients run{.config = {{"pp", 2}}, .has_casts = true, .noise = 2e-3};
  EXPECT_EQ(run.verdict(), "pass");
  EXPECT_THAT(result_of(run.judged(), "baseline").note,
              StartsWith("the same operands: first gradients within 0.005"));
  run.noise = 0.01;
  run.loss = kOtherLoss;  // as after a fault in the forward pass
  EXPECT_THAT(run.verdict(0.1),
              HasSubstr("0.005 is allowed, since these options change no operand"));
  EXPECT_FALSE(run.judged().wants_noise);
}

TEST(NativeGradients, AnUnknownOptionIsHeldToALayerThatItLeftAlone) {
  Gradients run{
      .config = {{"mine", 2}}, .has_casts = true, .noises = {{"layers.0.fc1.weight", 0.01}}};
  EXPECT_THAT(run.verdict(0.1), AllOf(StartsWith("step 1, layers.0.fc1.weight"),
                                      HasSubstr("all gradients of layers.1 agree")));
  run.noise = 0.01;
  EXPECT_EQ(run.verdict(), "pass") << "the whole backward pass rounds otherwise";
}

TEST(NativeGradients, ATrainerThatDoesNotRepeatItselfIsNotHeldToSums) {
  const Gradients noisy{.config = {{"pp", 2}}, .noise = 0.01};
  ToyRun run = noisy.run();
  run.tolerance = {{"bitwise", false}};
  const FinishedRun baseline = noisy.plain().run().examined();
  EXPECT_EQ(told(run.check("baseline", {&baseline})), "pass");
}

TEST(NativeGradients, AGainShowsThroughNoiseThatIsThreeTimesAsLarge) {
  Gradients run{.has_casts = true, .loss = kOtherLoss, .noise = 0.1};
  EXPECT_EQ(run.verdict(), "pass");
  EXPECT_FALSE(run.judged().wants_noise);
  run.gains = {{"layers.1.fc1.weight", 1.03}};
  EXPECT_THAT(run.verdict(0.1),
              AllOf(StartsWith("step 1, layers.1.fc1.weight"), HasSubstr("`grad` is 1.03")));
}

TEST(NativeGradients, AGainNearItsLimitMustRecurWithOtherNoise) {
  const auto redrawn = [](double first, double later) {
    Gradients run{.has_casts = true, .loss = kOtherLoss, .noise = 0.1};
    const FinishedRun baseline = run.plain().run().examined();
    run.gains = {{"layers.1.fc1.weight", first}};
    const FinishedRun own = run.run().examined();
    EXPECT_EQ(judge(own, {&baseline}).wants_redraws, first < 1.1);
    run.gains = {{"layers.1.fc1.weight", later}};
    run.seed = 2;
    const FinishedRun again = run.run().examined();
    const Redraw redraw{again.record.get(), baseline.record.get()};
    return result_of(judge(own, {.baseline = &baseline, .redraws = {redraw}}), "baseline");
  };
  EXPECT_THAT(told(redrawn(1.03, 1.03)), HasSubstr("`grad` is 1.03"));
  EXPECT_EQ(told(redrawn(1.03, 0.97)), "pass");
  EXPECT_THAT(redrawn(1.03, 1).note, HasSubstr("but for layers.1.fc1.weight"));
  EXPECT_THAT(told(redrawn(1.15, 1)), HasSubstr("`grad` is 1.1"));
}

TEST(NativeGradients, AShardHasAGainOfItsOwn) {
  const Gradients run{.ranks = 8,
                      .has_casts = true,
                      .loss = kOtherLoss,
                      .noise = 0.1,
                      .gains = {{"layers.0.fc2.weight", 0.92}},
                      .gained_rank = 5};
  EXPECT_THAT(
      run.verdict(0.1),
      StartsWith("step 1, layers.0.fc2.weight, rank 5: this rank's shard of `grad` is 0.9"));
}

TEST(NativeGradients, AllTheNoiseOfAShardOfTwoRowsMayBeAFactor) {
  Gradients run{.ranks = 24,
                .has_casts = true,
                .loss = kOtherLoss,
                .noise = 0.05,
                .gains = {{"layers.0.fc2.weight", 1.06}},
                .gained_rank = 5};
  run.noises = {{"layers.0.fc2.weight", 0.01}};
  EXPECT_EQ(run.verdict(), "pass");
  run.gains = {{"layers.0.fc2.weight", 1.15}};
  EXPECT_THAT(run.verdict(), HasSubstr("rank 5: this rank's shard of `grad` is 1.1"));
}

TEST(NativeGradients, AnExpertThatWasIdleIsMeasuredAgainstTheBusiest) {
  const auto woken = [](const Json& config, double share) {
    const std::string expert = "layers.0.mlp.experts.1.weight";
    const Gradients run{.config = config,
                        .has_casts = true,
                        .loss = kOtherLoss,
                        .noise = 0.001,
                        .gains = {{expert, share}},
                        .kinds = {"fc1", "mlp.experts.0", "mlp.experts.1", "mlp.experts.2"}};
    Gradients plain = run.plain();
    plain.gains = {{expert, 0}};
    const FinishedRun baseline = plain.run().examined();
    return told(result_of(judge(run.run().examined(), {&baseline}), "baseline"));
  };
  EXPECT_EQ(woken({{"tp", 2}}, 0.2), "pass");
  EXPECT_THAT(woken({{"tp", 2}}, 0.8), StartsWith("step 1, layers.0.mlp.experts.1.weight"));
  EXPECT_THAT(woken({{"pp", 2}}, 0.2), StartsWith("step 1, layers.0.mlp.experts.1.weight"));
}

TEST(NativeGradients, SoIsOneTooSmallForADistanceAndNotAgainstTheLargestOfAllGradients) {
  const auto woken = [](double share) {
    const std::string expert = "layers.0.mlp.experts.1.weight";
    const Gradients run{.loss = kOtherLoss,
                        .gains = {{expert, share}, {"layers.0.fc1.weight", 100}},
                        .kinds = {"fc1", "mlp.experts.0", "mlp.experts.1"},
                        .side = 4};
    Gradients plain = run.plain();
    plain.gains = {{expert, 0}, {"layers.0.fc1.weight", 100}};
    const FinishedRun baseline = plain.run().examined();
    return told(result_of(judge(run.run().examined(), {&baseline}), "baseline"));
  };
  EXPECT_EQ(woken(0.2), "pass");
  EXPECT_THAT(woken(5), StartsWith("step 1, layers.0.mlp.experts.1.weight"));
}

TEST(NativeGradients, UnusualNoiseIsMeasuredAndHeldToThreeTimesThat) {
  const Gradients run{.loss = kOtherLoss, .noise = 0.05};
  EXPECT_NE(run.verdict(), "pass");
  EXPECT_TRUE(run.judged().wants_noise);
  EXPECT_EQ(run.verdict(0.02), "pass");
  EXPECT_THAT(run.verdict(0.015), HasSubstr("of its norm away"));
}

TEST(NativeGradients, OneKindOfTensorMayNotStandOutFromAllOthers) {
  const Gradients run{.loss = kOtherLoss, .noise = 0.005, .noises = {{"layers.1.fc2.weight", 0.1}}};
  EXPECT_THAT(run.verdict(0.05), StartsWith("step 1, layers.1.fc2.weight"));
}

TEST(NativeGradients, AReroutedTokenExcusesARouterOnlyAsFarAsItsExperts) {
  Gradients run{.loss = kOtherLoss,
                .noise = 0.01,
                .noises = {{"layers.0.mlp.router.weight", 0.1}},
                .kinds = {"fc1", "mlp.router", "mlp.experts.0", "mlp.experts.1", "mlp.experts.2"}};
  EXPECT_THAT(run.verdict(0.1), AllOf(StartsWith("step 1, layers.0.mlp.router.weight"),
                                      HasSubstr("where 0.041 is allowed")));
  run.noises.insert(
      {{"layers.0.mlp.experts.0.weight", 0.2}, {"layers.0.mlp.experts.2.weight", 0.2}});
  EXPECT_EQ(run.verdict(), "pass");
}

}  // namespace
}  // namespace fp8check
