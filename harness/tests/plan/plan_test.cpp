#include "harness/plan/plan.h"

#include <gmock/gmock.h>

#include "harness/plan/command.h"
#include "harness/plan/expand.h"
#include "harness/tests/support/toy_project.h"

namespace fp8check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Planning : public testing::Test {
 protected:
  Plan plan(const std::string& body) const {
    std::vector<Case> cases;
    expand(project.load(body), {}, cases);
    return make_plan(cases, options, machine, {});
  }
  static Strings run_ids(const Plan& plan) {
    Strings ids;
    for (const PlannedRun& run : plan.runs) ids.push_back(run.spec.id);
    return ids;
  }

  ToyProject project;
  Machine machine{.why_no_gpu = "no driver",
                  .packages =
                      [](const Strings&) {
                        return PackageVersions{{"megatron-core", "0.16.0rc1"}};
                      },
                  .admits =
                      [](const std::string& range, const std::string& version) {
                        return range != ">=0.16" || version != "0.16.0rc1";
                      }};
  PlanOptions options{.needs_noise_band = [](const RunSpec&) { return false; },
                      .vet = [](const RunSpec&) { return ""; }};
};

TEST_F(Planning, BaselinesAndTwinsRunOnceAndNeverAgainstThemselves) {
  const Plan result = plan("config: {dp: 2}\nmatrix: {tp: [1, 2], overlap: [on]}");
  EXPECT_THAT(run_ids(result),
              ElementsAre("m/tp=1,overlap=on", "m/tp=1,overlap=off,dp=1", "m/tp=1,overlap=off",
                          "m/tp=2,overlap=on", "m/tp=2,overlap=off"));
  const Plan plain = plan("matrix: {tp: [2, 1]}");
  EXPECT_EQ(plain.runs.size(), 2);
  EXPECT_TRUE(plain.runs.at(1).is_case);
  EXPECT_FALSE(plain.cases.at(1).baseline || plain.cases.at(1).twin);
}

TEST_F(Planning, ABaselineRuleAppliesOnlyWhereItsConditionHolds) {
  EXPECT_THAT(run_ids(plan("matrix: {tp: [2], dp: [2], fp8: [current]}")),
              ElementsAre("m/tp=2,dp=2,fp8=current", "m/tp=2,dp=1,fp8=current"));
}

TEST_F(Planning, ABaselineKeepsTheCasesSpellingOfAnUndeclaredKey) {
  project.write("runners/toy.yaml", "command: x\nbaseline: {set: {overlap: off, tp: 1}}");
  const Plan result = plan("config: {tp: '1'}\nmatrix: {overlap: [false, true]}");
  EXPECT_EQ(result.runs.size(), 2);
  EXPECT_EQ(dump_json(result.cases.at(1).baseline.value().spec.config),
            R"({"overlap":false,"tp":"1"})");
}

TEST_F(Planning, ACaseThatEvaluatesHasASecondBaselineThatDoesToo) {
  project.write("runners/toy.yaml",
                "command: x\nbaseline: {set: {tp: 1, eval: 0}}\nevaluates: eval");
  EXPECT_THAT(run_ids(plan("matrix: {tp: [2], eval: [3]}")),
              ElementsAre("m/tp=2,eval=3", "m/tp=1,eval=0", "m/tp=1,eval=3"));
  const Plan all = plan("matrix: {tp: [1, 2], eval: [0, 3]}");
  for (const PlannedCase& planned : all.cases)
    EXPECT_EQ(planned.evaluator.has_value(), planned.subject.id == "m/tp=2,eval=3");
  EXPECT_THAT(refusal([&] { plan("matrix: {tp: [2], evals: [3]}"); }), HasSubstr("eval"));
}

TEST_F(Planning, NoiseRunsPerturbTheSharedBaseline) {
  options.needs_noise_band = [](const RunSpec&) { return true; };
  const Plan result = plan("matrix: {tp: [1, 2, 4]}");
  ASSERT_EQ(result.runs.size(), 3 + 4 + 2 * 2);  // the cases, the noise, and two redraws of two
  EXPECT_EQ(result.cases.at(0).noise, result.cases.at(2).noise);
  const RunSpec& last = result.runs.at(result.cases.at(2).noise.back()).spec;
  EXPECT_EQ(trainer_config(last, last.phases.at(0), {})["perturb"], 4);
  EXPECT_EQ(last.config["tp"], 1);
}

TEST_F(Planning, PhasesHaveTheirOwnLayoutStepsAndArguments) {
  const RunSpec spec = plan("config: {tp: 2, resume_tp: 4, capture: [5, 99]}").cases.at(0).own.spec;
  ASSERT_EQ(spec.phases.size(), 2);
  EXPECT_EQ(std::tuple(spec.phases[0].ranks, spec.phases[0].first_step, spec.phases[0].last_step),
            std::tuple(2, 1, 4));
  EXPECT_EQ(std::tuple(spec.phases[1].ranks, spec.phases[1].first_step, spec.phases[1].last_step),
            std::tuple(4, 5, 8));
  EXPECT_THAT(spec.capture, ElementsAre(1, 2, 5, 8));
  EXPECT_THAT(render_command(spec, spec.phases[1], {}, {}).arguments,
              ElementsAre("train", "--tp", "4", "--load"));
}

TEST_F(Planning, AGoldenKeyLeavesOutDefaultsAndGoesByAFilesContent) {
  const auto key = [&](const std::string& body) {
    return plan(body).cases.at(0).own.spec.golden_key;
  };
  EXPECT_EQ(dump_json(key("config: {heads: 4, capture: all}\nmatrix: {p: {a: {fp8: current}}}")),
            R"({"fp8":"current"})");
  project.write("cases/a.txt", "same");
  project.write("cases/b.txt", "same");
  project.write("cases/c.txt", "other");
  EXPECT_EQ(key("config: {data: a.txt}"), key("config: {data: b.txt}"));
  EXPECT_NE(key("config: {data: a.txt}"), key("config: {data: c.txt}"));
  EXPECT_THAT(refusal([&] { key("config: {data: d.txt}"); }), HasSubstr("does not exist"));
}

TEST_F(Planning, NcclIsTheDefaultWhereEachRankHasAGpu) {
  machine.gpus.resize(2);
  const Plan result = plan("matrix: {tp: [2, 4]}");
  const auto where = [&](size_t index) {
    const RunSpec& spec = result.cases.at(index).own.spec;
    return std::tuple(spec.device, spec.transport, spec.gpus);
  };
  EXPECT_EQ(where(0), std::tuple("cuda", "nccl", 2));
  EXPECT_EQ(where(1), std::tuple("cuda", "threads", 1));
}

TEST_F(Planning, ARequestThatCannotBeMetIsRefusedWithItsRemedy) {
  const auto error = [&](const DeviceRequest& request) {
    options.device_choice = request;
    return refusal([&] { plan(""); });
  };
  EXPECT_THAT(error({"", "nccl"}),
              testing::AllOf(HasSubstr("no driver"), HasSubstr("--transport threads")));
  EXPECT_THAT(error({"cuda", ""}), HasSubstr("needs a GPU"));
  EXPECT_THAT(error({"", "thread"}), HasSubstr("did you mean `threads`?"));
}

TEST_F(Planning, AnUnmetRequirementIsNamedAndRunsNothing) {
  const Plan result = plan("matrix: {dp: [7, 8]}");
  EXPECT_EQ(result.cases.at(0).unsupported,
            "needs megatron-core>=0.16, and 0.16.0rc1 is installed");
  EXPECT_EQ(result.cases.at(1).unsupported, "needs 8 GPUs, and has 0: it is so");
  EXPECT_TRUE(result.runs.empty());
}

}  // namespace
}  // namespace fp8check
