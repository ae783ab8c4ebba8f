#include <cmath>

#include "harness/record/record.h"
#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

constexpr int64_t kElements = 128;  // the samples are 2, 6, 10 and so on

// AdamW with a warm-up and clipping on one weight, for six steps, of which 1, 2 and 6 are captured.
// It trains on two ranks, and resumes on one after step 5.
struct SampledRun {
  using Values = std::vector<double>;

  // Each may spoil a step.
  std::function<void(int step)> before_step = [](int) {};
  std::function<void(int step)> after_update = [](int) {};
  std::function<void(int step, int rank, Json& line)> edit_line = [](int, int, Json&) {};

  Values master = Values(kElements, 0.5);
  Values mean = Values(kElements);
  Values square = Values(kElements);
  int count = 0;
  double clip_error = 1;
  std::set<int> skipped;
  bool records_state = true;
  Json optimizer;
  std::array<std::vector<TestLine>, 2> phases;

  void add_tensor(int step, const char* role, const Values& values) {
    phases[step > 5].push_back(
        {0,
         {{"type", "tensor"}, {"step", step}, {"name", "w"}, {"role", role}, {"shape", {8, 16}}},
         {{"data", test_array("F64", {8, 16}, values)}}});
  }

  void train_step(int step) {
    before_step(step);
    const bool is_captured = step <= 2 || step == 6;
    const int ranks = step > 5 ? 1 : 2;
    Values grad;
    double norm = 0;
    for (int64_t i = 0; i < kElements; ++i) {
      norm = std::hypot(norm, grad.emplace_back(std::sin(static_cast<double>(i * 7 + step))));
    }
    if (is_captured) add_tensor(step, "master", master);
    if (is_captured && !skipped.contains(step)) add_tensor(step, "grad", grad);
    if (!skipped.contains(step)) update(step, ranks, grad, clip_error / (norm + 1e-6));
    if (is_captured && step > 1) add_tensor(step, "updated", master);
    for (int rank = 0; rank < ranks; ++rank) {
      phases[step > 5].push_back({rank,
                                  {{"type", "step"},
                                   {"step", step},
                                   {"skipped", skipped.contains(step)},
                                   {"metrics", {{"loss", 1}, {"grad_norm", norm}}}}});
    }
  }

  void update(int step, int ranks, const Values& grad, double factor) {
    const double lr = 1e-3 * step;
    const Json group{{"algorithm", "adamw"}, {"lr", lr},      {"beta1", 0.9},
                     {"beta2", 0.95},        {"eps", 1e-8},   {"weight_decay", 0.1},
                     {"count", count++},     {"names", {"w"}}};
    const std::array before{master, mean, square};
    for (int64_t i = 0; i < kElements; ++i) {
      mean[i] += 0.1 * (grad[i] * factor - mean[i]);
      square[i] += 0.05 * (std::pow(grad[i] * factor, 2) - square[i]);
      master[i] *= 1 - lr * 0.1;
      master[i] -= lr / (1 - std::pow(0.9, count)) * mean[i] /
                   (std::sqrt(square[i] / (1 - std::pow(0.95, count))) + 1e-8);
    }
    after_update(step);
    Strings columns{"name", "index", "master", "grad", "applied", "updated"};
    if (records_state) columns.insert(columns.end(), {"adam_m", "adam_v"});
    for (int rank = 0; rank < ranks; ++rank) {
      Values table;
      for (int64_t i = 2 + rank * kElements / ranks; i < (rank + 1) * kElements / ranks; i += 4) {
        table.insert(table.end(), {0, static_cast<double>(i), before[0][i], grad[i],
                                   grad[i] * factor, master[i]});
        if (records_state) table.insert(table.end(), {before[1][i], before[2][i]});
      }
      Json line{{"type", "update"},
                {"step", step},
                {"clip", 1},
                {"columns", columns},
                {"groups", {group}}};
      edit_line(step, rank, line);
      const int64_t rows = line.value("is_empty", false) ? 0 : 32 / ranks;
      table.resize(rows * columns.size());
      phases[step > 5].push_back(
          {rank, line, {{"data", test_array("F64", {rows, std::ssize(columns)}, table)}}});
    }
  }

  CheckResult check() {
    const Json start{{"type", "start"}, {"version", 1}};
    phases = {{{{0, start}, {1, start}}, {{0, start}}}};
    for (int step = 1; step <= 6; ++step) train_step(step);
    phases[0].insert(phases[0].end(), {{0, {{"type", "end"}}}, {1, {{"type", "end"}}}});
    phases[1].push_back({0, {{"type", "end"}}});
    const Scratch scratch;
    RunSpec spec{.exact = true,
                 .capture = {1, 2, 6},
                 .phases = {{.ranks = 2, .last_step = 5}, {.first_step = 6, .last_step = 6}},
                 .optimizer = parse_optimizer(parse_yaml(dump_json(optimizer), "optimizer"))};
    RunOutcome outcome;
    for (const std::vector<TestLine>& lines : phases) {
      outcome.phases.push_back({.out = scratch.path() / std::to_string(outcome.phases.size())});
      write_test_record(outcome.phases.back().out, lines);
    }
    return result_of(examine(spec, outcome).own, "update");
  }

  void zero_moments_before(int faulty) {
    before_step = [this, faulty](int step) {
      if (step == faulty) mean = square = Values(kElements);
    };
  }
};

std::string with_stated(const Json& optimizer) {
  return told(SampledRun{.optimizer = optimizer}.check());
}

TEST(UpdateLines, EveryUpdateIsReplayedWithItsOwnLearningRateAcrossAReshard) {
  for (const bool records_state : {true, false}) {
    const CheckResult result = SampledRun{.records_state = records_state}.check();
    EXPECT_EQ(told(result), "pass");
    EXPECT_EQ(result.compared,
              "samples of 1 weight at steps 1-6; whole weights at steps 1-2; the gradient norm at "
              "steps 1-2, 6");
    EXPECT_EQ(result.note, "1e-14 of a weight + 1e-09 of its move");
    EXPECT_THAT(result.not_compared, IsEmpty());
  }
}

TEST(UpdateLines, MomentsThatAResumeLosesShowInTheLastUpdate) {
  SampledRun run;
  run.zero_moments_before(6);
  EXPECT_THAT(told(run.check()),
              AllOf(StartsWith("step 6, w, rank 0: 32 of 32 sampled values of `adam_m` are not"),
                    HasSubstr("lost or reset")));
  SampledRun stateless{.records_state = false};
  stateless.zero_moments_before(6);
  EXPECT_THAT(told(stateless.check()),
              StartsWith("step 6, w, rank 0: 32 of 32 sampled values are not AdamW's"));
}

TEST(UpdateLines, ACountThatStartsAgainFails) {
  SampledRun run;
  run.before_step = [&](int step) { run.count = step == 6 ? 0 : run.count; };
  EXPECT_THAT(told(run.check()), HasSubstr("counts 0 updates before this one, but there were 5"));
}

TEST(UpdateLines, RestartAfterAllowsAndDemandsAFreshState) {
  SampledRun run{.optimizer = {{"restart_after", 5}}};
  run.before_step = [&](int step) {
    if (step != 6) return;
    run.mean = run.square = SampledRun::Values(kElements);
    run.count = 0;
    for (double& value : run.master) value = round_via(value, Dtype::kBf16);
  };
  EXPECT_EQ(told(run.check()), "pass");
  EXPECT_THAT(with_stated({{"restart_after", 5}}), HasSubstr("starts from zero here"));
}

TEST(UpdateLines, TheLastUpdateAndThoseBetweenCapturesAreJudged) {
  for (const int faulty : {4, 6}) {
    SampledRun run;
    run.after_update = [&](int step) { run.master[70] += step == faulty ? 1e-9 : 0; };
    EXPECT_THAT(told(run.check()), StartsWith(faulty == 4 ? "step 4, w, rank 1: 1 of 32"
                                                          : "step 6, w, rank 0: 1 of 32"));
  }
}

TEST(UpdateLines, AnElementThatIsNotSampledShowsInTheWholeTensor) {
  SampledRun run;
  run.after_update = [&](int step) { run.master[3] += step == 2 ? 1e-9 : 0; };
  EXPECT_THAT(told(run.check()),
              StartsWith("step 2, w, rank 0: 1 of 128 values are not AdamW's update of step 2"));
}

TEST(UpdateLines, AStepStartsFromTheLastOnesResult) {
  const auto clamped = [](const Json& optimizer) {
    SampledRun run{.optimizer = optimizer};
    run.before_step = [&](int step) { run.master[2] = step == 4 ? 0.25 : run.master[2]; };
    return run.check();
  };
  EXPECT_THAT(told(clamped(nullptr)),
              AllOf(StartsWith("step 4, w, rank 0: 1 of 32"), HasSubstr("`also_changed`")));
  const CheckResult allowed = clamped({{"also_changed", "w*"}});
  EXPECT_EQ(told(allowed), "pass");
  EXPECT_THAT(allowed.not_compared, ElementsAre(HasSubstr("w* between updates")));
}

TEST(UpdateLines, ClippingFollowsTheGlobalNorm) {
  EXPECT_THAT(told(SampledRun{.clip_error = 1.001}.check()),
              HasSubstr("were not clipped from the norm"));
  SampledRun unclipped;
  unclipped.edit_line = [](int, int, Json& line) { line.erase("clip"); };
  EXPECT_THAT(told(unclipped.check()), HasSubstr("though nothing clips"));
}

TEST(UpdateLines, SamplesAreTheRecordedTensorsElements) {
  SampledRun run;
  run.edit_line = [&](int step, int rank, Json&) {
    if (step == 6 && rank == 0) run.master[2] = 9;  // after it was sampled
  };
  EXPECT_THAT(told(run.check()), HasSubstr("in the `update` line are not the recorded tensor's"));
}

TEST(UpdateLines, NoStepAndNoShardIsLeftOut) {
  const auto with_line_of_step_4 = [](const Json& fields) {
    SampledRun run;
    run.edit_line = [&](int step, int rank, Json& line) {
      if (step == 4 && rank == 1) line.merge_patch(fields);
    };
    return told(run.check());
  };
  EXPECT_THAT(with_line_of_step_4({{"type", "other"}}),
              StartsWith("step 4, rank 1: the step has no `update` line"));
  EXPECT_THAT(with_line_of_step_4({{"is_empty", true}}),
              StartsWith("step 4, w: no rank's optimizer holds the element [4, 2]"));
  EXPECT_THAT(
      with_line_of_step_4({{"groups", {{{"algorithm", "adamw"}, {"lr", 1}, {"names", {"w"}}}}}}),
      HasSubstr("ranks update this weight with different settings"));
}

TEST(UpdateLines, ASkippedStepMovesNothingAndIsNotCounted) {
  EXPECT_EQ(told(SampledRun{.skipped = {1, 4}}.check()), "pass");
  SampledRun run{.skipped = {4}};
  run.before_step = [&](int step) { run.count += step == 4 ? 1 : 0; };
  EXPECT_THAT(told(run.check()), StartsWith("step 5, w, rank 0: the optimizer counts 4 updates"));
}

TEST(UpdateLines, OnlyWhatTheManifestStatesBinds) {
  EXPECT_EQ(with_stated({{"lr", 7}}), "pass") << "a schedule may move it, and beta2 is not stated";
  EXPECT_EQ(
      with_stated({{"algorithm", "AdamW"}, {"beta2", 0.95}, {"weight_decay", 0.1}, {"clip", 1}}),
      "pass");
  EXPECT_EQ(
      with_stated({{"beta2", 0.999}}),
      "step 1, rank 0: the optimizer's `beta2` is 0.95, but the manifest asks for 0.999\nfor w");
  for (const Json& wrong : {Json{{"algorithm", "sgd"}}, Json{{"clip", 0}},
                            Json{{"weight_decay", 0}}, Json{{"momentum", 0.9}}}) {
    EXPECT_THAT(with_stated(wrong), HasSubstr("the optimizer's `" + wrong.begin().key())) << wrong;
  }
}

TEST(UpdateLines, AnAlgorithmThatWeLackIsSaidToBeNotCompared) {
  SampledRun run;
  run.edit_line = [](int, int, Json& line) { line["groups"][0]["algorithm"] = "lion"; };
  const CheckResult result = run.check();
  EXPECT_EQ(told(result), "n/a");
  EXPECT_THAT(result.not_compared, ElementsAre("the update of w: fp8check cannot replay `lion`"));
}

TEST(UpdateLines, NarrowMomentsMayLoseValuesButNotAllOfThem) {
  const auto narrow = [](int64_t lost) {
    SampledRun run;
    run.edit_line = [](int, int, Json& line) {
      line["dtypes"] = {{"adam_m", "F8_E4M3"}, {"adam_v", "F16"}};
    };
    run.before_step = [&](int step) {
      for (int64_t i = 0; i < kElements; ++i) {
        run.mean[i] = decode_fp8(encode_fp8(static_cast<float>(run.mean[i] * 1e3), Dtype::kE4M3),
                                 Dtype::kE4M3) /
                      1e3;
        if (step == 6 && i < lost) run.mean[i] = run.square[i] = 0;
      }
    };
    return told(run.check());
  };
  EXPECT_EQ(narrow(8), "pass");
  EXPECT_THAT(narrow(kElements), HasSubstr("lost or reset"));
}

}  // namespace
}  // namespace fp8check
