// What `baseline`, `twin` and `replicas` make of each kind of tensor, and what they say they left
// out.
#include <cmath>

#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

CheckResult with_baseline(const ToyRun& run, const ToyRun& plain, const NoiseBand* band = nullptr) {
  const FinishedRun baseline = plain.examined();
  return run.check("baseline", {&baseline, nullptr, band});
}

std::shared_ptr<const NoiseBand> noise_between(const ToyRun& plain, const ToyRun& perturbed) {
  const FinishedRun moved = perturbed.examined();
  return measure_noise(plain.examined(), {&moved});
}

void add_vector(ToyRun& run, int rank, int step, const char* name, const char* role,
                const std::vector<double>& values, const Json& more = Json::object()) {
  Json line{{"type", "tensor"},
            {"step", step},
            {"name", name},
            {"role", role},
            {"shape", {values.size()}}};
  line.update(more);
  run.add(rank, line, {{"data", test_array("F64", {std::ssize(values)}, values)}});
}

void edit_steps(ToyRun& run, int step, const Json& fields) {
  for (int rank = 0; rank < run.spec.ranks; ++rank) {
    run.line(rank, {{"type", "step"}, {"step", step}}).json.merge_patch(fields);
  }
}

// Of step 1: samples of two tokens with two features, `size` to a microbatch, in [token, sample]
// order.
struct Tokens {
  int samples = 4;
  int size = 1;
  bool has_rows = true;
  const char* role = "activation";
  const char* name = "layers.2.fc.input";
  double factor = 1;
  bool swaps_samples = false;

  ToyRun added_to(ToyRun run) const {
    for (int microbatch = 0; microbatch * size < samples; ++microbatch) {
      std::vector<double> values;
      std::vector<int64_t> rows;
      for (int token = 0; token < 2; ++token) {
        for (int sample = microbatch * size; sample < (microbatch + 1) * size; ++sample) {
          const int source = swaps_samples ? sample ^ 1 : sample;
          values.insert(values.end(), {factor * (source + 0.1 * token), factor * (9 - source)});
          rows.insert(rows.end(), {sample, token});
        }
      }
      const Extents shape{int64_t{2} * size, 2};
      Json line{{"type", "tensor"}, {"step", 1},      {"name", name},
                {"role", role},     {"shape", shape}, {"microbatch", microbatch}};
      if (has_rows) line["rows"] = "rows";
      run.add(
          0, line,
          {{"data", test_array("F64", shape, values)}, {"rows", test_array("I64", shape, rows)}});
    }
    return run;
  }
};

std::string tokens_against(const Tokens& ours, const Tokens& theirs) {
  return told(with_baseline(ours.added_to(ToyRun()), theirs.added_to(ToyRun())));
}

TEST(Activations, AreAlignedByTheirRows) {
  EXPECT_EQ(tokens_against({.size = 2}, {}), "pass");
  EXPECT_THAT(tokens_against({.size = 2, .swaps_samples = true}, {}),
              AllOf(StartsWith("step 1, layers.2.fc.input, rank 0: 16 of 16 `activation` values"),
                    HasSubstr("worst at sample ")));
}

TEST(Activations, WithoutRowsAreComparedInAnyOrder) {
  const CheckResult result = with_baseline(Tokens{.size = 2, .has_rows = false}.added_to(ToyRun()),
                                           Tokens{}.added_to(ToyRun()));
  EXPECT_EQ(told(result), "pass");
  EXPECT_THAT(result.not_compared, Contains(StartsWith("the order of the rows of `activation`")));
  EXPECT_THAT(tokens_against({.size = 2, .has_rows = false, .factor = 1.001}, {}),
              HasSubstr("values differ"));
}

TEST(Activations, AnotherCountOfMicrobatchesIsNeverSkipped) {
  for (const bool has_rows : {true, false}) {
    EXPECT_THAT(
        tokens_against({.samples = 2, .has_rows = has_rows}, {.samples = 12, .has_rows = has_rows}),
        HasSubstr("has 4 rows of 2 in 2 microbatches, and 24 rows of 2 in 12 microbatches in the "
                  "baseline"));
  }
}

TEST(Activations, HaveANoiseBandInNative) {
  const ToyRun plain = Tokens{}.added_to(ToyRun(1, false));
  const auto band = noise_between(plain, Tokens{.factor = 1.01}.added_to(ToyRun(1, false, 0.01)));
  const auto judged = [&](const Tokens& tokens) {
    return told(with_baseline(tokens.added_to(ToyRun(1, false)), plain, band.get()));
  };
  EXPECT_EQ(judged({.size = 2, .factor = 1.02}), "pass");
  EXPECT_THAT(judged({.size = 2, .factor = 1.05}), HasSubstr("where 0.03 is allowed"));
  EXPECT_THAT(judged({.samples = 3}), HasSubstr("sample 3, token 0 is only there"));
}

TEST(Activations, TheirGradientsMayShareOneWholeFactor) {
  const auto backward = [](double last, double first) {
    return Tokens{.role = "gradient", .name = "layers.2.fc.grad_output", .factor = first}.added_to(
        Tokens{.role = "gradient", .name = "layers.10.fc.grad_output", .factor = last}.added_to(
            ToyRun()));
  };
  const CheckResult averaged = with_baseline(backward(2, 2), backward(1, 1));
  EXPECT_EQ(told(averaged), "pass");
  EXPECT_THAT(averaged.not_compared, Contains(HasSubstr("all of it is 2 times the baseline's")));
  EXPECT_THAT(told(with_baseline(backward(1, 2), backward(1, 1))),
              StartsWith("step 1, layers.2.fc.grad_output"));
  EXPECT_THAT(told(with_baseline(backward(1.02, 1.02), backward(1, 1))),
              StartsWith("step 1, layers.10.fc.grad_output"));
}

TEST(Inputs, MustBeEqualInAnyNumerics) {
  const ToyRun plain = Tokens{.role = "input"}.added_to(ToyRun(1, false));
  const auto band = noise_between(plain, ToyRun(1, false, 0.01));
  EXPECT_EQ(told(with_baseline(Tokens{.size = 2, .role = "input"}.added_to(ToyRun(1, false)), plain,
                               band.get())),
            "pass");
  EXPECT_THAT(
      told(with_baseline(Tokens{.role = "input", .factor = 1 + 1e-12}.added_to(ToyRun(1, false)),
                         plain, band.get())),
      HasSubstr("rank 0 read 4 samples that the baseline did not"));
}

TEST(Statistics, OverSomeOfTheMicrobatchesDoNotPass) {
  ToyRun run = Tokens{.samples = 2}.added_to(ToyRun());
  run.add(0, {{"type", "stats"},
              {"step", 1},
              {"name", "layers.2.fc.input"},
              {"role", "activation"},
              {"values", {{"max", 9}}}});
  EXPECT_EQ(told(run.check("quantization")), "pass");
  EXPECT_THAT(run.check("replicas").not_compared, Contains(HasSubstr("state no `microbatches`")));
  const std::string partial = "the statistics are over 2 of the step's 12 microbatches";
  EXPECT_THAT(told(Tokens{.samples = 12, .role = "input", .name = "tokens"}.added_to(run).check(
                  "replicas")),
              HasSubstr(partial));
  edit_steps(run, 1, {{"microbatches", 12}});
  EXPECT_THAT(told(run.check("replicas")), HasSubstr(partial));
  EXPECT_THAT(told(with_baseline(Tokens{.samples = 2}.added_to(ToyRun()),
                                 [&] {
                                   edit_steps(run, 1, {{"microbatches", 2}});
                                   return run;
                                 }())),
              HasSubstr("the statistics are missing, but the baseline has them"));
}

TEST(Baseline, SaysThatPerTensorFp8DiffersByDesignWithTheMicrobatchSize) {
  ToyRun run;
  ToyRun plain;
  edit_steps(run, 1, {{"metrics", {{"loss", 5.001}}}});
  EXPECT_THAT(told(with_baseline(run, plain)),
              HasSubstr("if the two differ in the size of a microbatch, this is by design"));
  edit_steps(run, 1, {{"microbatches", 2}});
  edit_steps(plain, 1, {{"microbatches", 1}});
  EXPECT_THAT(told(with_baseline(run, plain)), HasSubstr("\nthe two differ by design"));
  edit_steps(plain, 1, {{"microbatches", 2}});
  EXPECT_THAT(told(with_baseline(run, plain)),
              AllOf(StartsWith("step 1: loss is 5.001"), Not(HasSubstr("by design"))));
}

TEST(Buffers, AreEqualOnAllRanksUnlessLocal) {
  const auto with_buffers = [](double on_rank_1, bool local) {
    ToyRun run(2);
    for (const int rank : {0, 1}) {
      add_vector(run, rank, 1, "router.bias", "buffer",
                 {-HUGE_VAL, std::nan(""), rank == 1 ? on_rank_1 : 1}, {{"local", local}});
    }
    return run;
  };
  EXPECT_TRUE(with_buffers(1, false).examined().own.passed());
  EXPECT_THAT(told(with_buffers(2, false).check("replicas")),
              StartsWith("step 1, router.bias, rank 1: 1 of 3"));
  EXPECT_THAT(with_buffers(2, true).check("replicas").not_compared,
              Contains(StartsWith("router.bias: each rank")));

  ToyRun plain;
  add_vector(plain, 0, 1, "router.bias", "buffer", {-HUGE_VAL, std::nan(""), 1});
  EXPECT_EQ(told(with_baseline(with_buffers(1, false), plain)), "pass");
  EXPECT_THAT(told(with_baseline(ToyRun(), plain)), HasSubstr("`buffer` is missing"));
  edit<double>(plain.tensor(0, 1, "router.bias", "buffer"), 2, [](double) { return 1.5; });
  EXPECT_THAT(told(with_baseline(with_buffers(1, false), plain)),
              HasSubstr("1 of 3 `buffer` values differ"));
  EXPECT_THAT(with_baseline(with_buffers(1, true), plain).not_compared,
              Contains(StartsWith("`local` buffers")));
}

TEST(FirstWeights, AreComparedOnlyBetweenRanks) {
  ToyRun run(2);
  for (const int rank : {0, 1})
    add_vector(run, rank, 0, "w", "initial", {1, NAN}, {{"shape", {4}}});
  EXPECT_TRUE(run.examined().own.passed());
  EXPECT_THAT(with_baseline(run, ToyRun()).not_compared, IsEmpty());
  scale_values(run.tensor(1, 0, "w", "initial"), 2);
  EXPECT_THAT(told(run.check("replicas")), HasSubstr("`initial` values differ from their copies"));
}

TEST(LastWeights, AreComparedInEitherRole) {
  ToyRun run;
  ToyRun plain;
  add_vector(run, 0, 3, "w", "updated", {1, 2});
  EXPECT_THAT(told(with_baseline(run, plain)), HasSubstr("the baseline has no `updated`"));
  add_vector(plain, 0, 3, "w", "updated", {1, 2.001});
  EXPECT_THAT(told(with_baseline(run, plain)),
              StartsWith("step 3, w, rank 0: 1 of 2 `updated` values differ"));

  ToyRun sparse;
  sparse.spec.capture = {1, 2};
  for (TestLine& line : sparse.lines) {
    if (line.json.value("step", 0) == 3 && line.json.value("role", "") == "master")
      line.json.update({{"step", 2}, {"role", "updated"}});
  }
  sparse.drop({{"type", "tensor"}, {"step", 3}});
  EXPECT_EQ(told(with_baseline(sparse, ToyRun())), "pass");
  EXPECT_EQ(told(with_baseline(ToyRun(), sparse)), "pass");
}

ToyRun skipping(int step, bool exact) {
  ToyRun run(2, exact);
  edit_steps(run, step, {{"skipped", true}, {"metrics", {{"grad_norm", "inf"}}}});
  scale_values(run.tensor(0, step, kFirstWeight, "grad"), INFINITY);
  run.drop({{"step", step}, {"name", kNormWeight}, {"role", "grad"}});
  return run;
}

TEST(SkippedSteps, HaveNoGradientsToCompare) {
  EXPECT_EQ(told(skipping(2, true).check("replicas")), "pass");
  EXPECT_EQ(told(with_baseline(skipping(2, true), skipping(2, true))), "pass");
  ToyRun run = skipping(2, true);
  run.line(1, {{"type", "step"}, {"step", 2}}).json.erase("skipped");
  EXPECT_THAT(told(run.check("replicas")), StartsWith("step 2, rank 1: this rank did not skip"));
}

TEST(SkippedSteps, TheFirstGradientThatCountsHasTheBand) {
  const auto band = noise_between(ToyRun(1, false), ToyRun(1, false, 0.01));
  ToyRun run = skipping(1, false);
  scale_values(run.tensor(1, 2, kFirstWeight, "grad"), 1.5);
  EXPECT_THAT(told(with_baseline(run, skipping(1, false), band.get())),
              StartsWith("step 2, layers.2.fc.weight, rank 1"));
}

TEST(SkippedSteps, OfOnlyOneRunEndTheComparison) {
  EXPECT_THAT(told(with_baseline(skipping(2, true), ToyRun())),
              StartsWith("step 2: loss scaling skipped step 2, but not in the baseline"));
  const auto band = noise_between(ToyRun(1, false), ToyRun(1, false, 0.01));
  const CheckResult later = with_baseline(skipping(2, false), ToyRun(1, false), band.get());
  EXPECT_EQ(told(later), "pass");
  EXPECT_THAT(later.not_compared, Contains(StartsWith("all that follows the loss of step 2")));
  EXPECT_THAT(told(with_baseline(skipping(1, false), ToyRun(1, false), band.get())),
              HasSubstr("no update can be compared"));
}

TEST(Baseline, TheOptimizersSettingsAreComparedAtEveryStep) {
  const auto with_last_lr = [](double lr) {
    ToyRun run(1, false);
    for (int step = 1; step <= 3; ++step) {
      const Json group{{"algorithm", "muon"}, {"lr", step == 3 ? lr : 0.1}, {"names", {"w"}}};
      run.add(0,
              {{"type", "update"},
               {"step", step},
               {"columns", {"name", "index", "master", "updated"}},
               {"groups", {group}}},
              {{"data", test_array<double>("F64", {0, 4}, {})}});
    }
    run.drop({{"type", "tensor"}});
    run.recipe = nullptr;
    return run;
  };
  EXPECT_THAT(told(with_baseline(with_last_lr(10), with_last_lr(0.1))),
              StartsWith("step 3, rank 0: the optimizer's `lr` is 10, and 0.1 in the baseline"));
}

TEST(Tolerance, ForOneMetricLeavesTheOthersCompared) {
  const auto band = noise_between(ToyRun(1, false), ToyRun(1, false, 0.01));
  ToyRun run(2, false);
  run.tolerance = {{"step_time", 0.5}};
  EXPECT_EQ(told(with_baseline(run, ToyRun(1, false), band.get())), "pass");
  scale_values(run.tensor(1, 1, kFirstWeight, "grad"), 1.5);
  EXPECT_THAT(told(with_baseline(run, ToyRun(1, false), band.get())),
              StartsWith("step 1, layers.2.fc.weight"));

  ToyRun unmeasured(2, false);
  unmeasured.tolerance = {{"step_time", 0.5}};
  edit_steps(unmeasured, 2, {{"metrics", {{"loss", 6}}}});
  EXPECT_THAT(told(with_baseline(unmeasured, ToyRun(1, false))), StartsWith("step 2: loss is 6"));
}

TEST(Tolerance, AnAbsoluteLimitThatTellsNothingFails) {
  ToyRun run;
  run.tolerance = {{"loss", {{"atol", 4}}}};
  EXPECT_THAT(told(with_baseline(run, ToyRun())), HasSubstr("allows 80% of the loss"));
}

TEST(Baseline, SaysWhatItComparedAndWhatNot) {
  ToyRun run(2);
  const CheckResult exact = with_baseline(run, ToyRun());
  EXPECT_EQ(exact.compared,
            "grad_norm, loss at steps 1-3; `master`, `fp8`, `grad`, `amax` at steps 1-3");
  EXPECT_THAT(exact.not_compared, IsEmpty());

  const auto band = noise_between(ToyRun(1, false), ToyRun(1, false, 0.01));
  run.spec.exact = false;
  run.tolerance = {{"grad_norm", "ignore"}};
  edit_steps(run, 1, {{"metrics", {{"accuracy", 1}}}});
  const CheckResult native = with_baseline(run, ToyRun(1, false), band.get());
  EXPECT_EQ(native.compared, "loss at steps 1-3; `master`, `grad` at step 1");
  EXPECT_THAT(native.not_compared,
              testing::UnorderedElementsAre(
                  "grad_norm: `tolerance` says `ignore`", "accuracy: the baseline has none",
                  "`amax`, `fp8`: only `exact` and twins compare that",
                  "`grad`, `master`: after the first update, `native` has no band for tensors"));
}

TEST(Findings, FollowTheStatedOrderAndModuleNotTheName) {
  ToyRun run;
  ToyRun plain;
  for (ToyRun* side : {&run, &plain}) {
    const double value = side == &run ? 1 : 2;
    add_vector(*side, 0, 1, "a.embed", "hidden", {value},
               {{"kind", "activation"}, {"module", "late"}, {"order", 9}});
    add_vector(*side, 0, 1, "z.grad_output", "hidden", {value},
               {{"kind", "activation"}, {"module", "early"}, {"order", 1}});
    add_vector(*side, 0, 1, "b.input", "hidden", {value},
               {{"kind", "activation"}, {"pass", "backward"}, {"order", 0}});
  }
  Strings order;
  for (const Failure& failure : with_baseline(run, plain).failures) order.push_back(failure.tensor);
  EXPECT_THAT(order, testing::ElementsAre("z.grad_output", "a.embed", "b.input"));
}

}  // namespace
}  // namespace fp8check
