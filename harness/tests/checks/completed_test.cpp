#include <cmath>
#include <csignal>

#include "harness/checks/completed/crash.h"
#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kTraceback = R"(Traceback (most recent call last):
  File "/a/train.py", line 9, in <module>
    main()
  File "/a/model.py", line 42, in forward
    raise ValueError("bad size 17")
ValueError: bad size 17
)";

constexpr const char* kLostConnection = R"(Traceback (most recent call last):
  File "/a/comm.py", line 3, in all_reduce
RuntimeError: Connection closed by peer [127.0.0.1]:1234
)";

void stop_after(ToyRun& run, int rank, int step) {
  for (int later = step + 1; later <= 3; ++later) run.drop({{"step", later}}, rank);
  run.drop({{"type", "end"}}, rank);
}

TEST(Completed, ACorrectRunPassesEveryCheckThatApplies) {
  ToyRun run(2);
  run.spec.features = {{"fp8"}};
  run.add(1, {{"type", "note"}, {"text", "GEMMs were emulated"}});
  const Verdict verdict = judge(run.examined(), {});
  Strings results;
  for (const CheckResult& result : verdict.checks)
    results.push_back(result.check + " " + told(result));
  EXPECT_THAT(results,
              testing::ElementsAre("completed pass", "features pass", "replicas pass",
                                   "quantization pass", "gemm n/a", "update n/a", "baseline n/a",
                                   "twin n/a", "reference n/a", "golden n/a"));
  EXPECT_THAT(verdict.notes, testing::ElementsAre("GEMMs were emulated"));
  EXPECT_LT(dump_json(verdict.evidence).size(), 200);
}

TEST(Completed, BlamesTheRankWithACauseAndNotTheFirstToEnd) {
  ToyRun run(2);
  stop_after(run, 1, 1);
  run.log(0, kLostConnection);
  run.log(1, kTraceback);
  for (ProcessOutcome& process : run.outcome.phases[0].processes) process.exit_code = 1;
  const CheckResult result = run.check("completed");
  EXPECT_EQ(told(result),
            "step 1, rank 1: ValueError: bad size 17\n"
            "rank 1 exited with status 1 after step 1, at model.py:42 in forward");
  EXPECT_EQ(result.failures[0].signature, "ValueError at model.py:42 in forward");
  EXPECT_THAT(result.failures[0].log_tail, HasSubstr("raise ValueError"));
  EXPECT_EQ(told(run.check("replicas")), "n/a");
}

TEST(Completed, NamesASignalEvenAfterAWholeRecord) {
  ToyRun run;
  run.log(0, kTraceback);  // that was caught
  run.outcome.phases[0].processes[0].signal = SIGSEGV;
  EXPECT_EQ(told(run.check("completed")),
            "step 3, rank 0: rank 0 was ended by SIGSEGV after step 3");
}

TEST(Completed, ShowsWhereEachRankStoodInAStall) {
  ToyRun run(4);
  for (int rank = 0; rank < 4; ++rank) stop_after(run, rank, rank == 2 ? 1 : 2);
  run.outcome.phases[0].ending = Ending::kStalled;
  run.outcome.phases[0].detail = "no heartbeat for 30 s";
  EXPECT_EQ(
      told(run.check("completed")),
      "step 1, rank 2: no heartbeat for 30 s\nrank 2 stood after step 1\n"
      "ranks 0-1, 3 stood after step 2\nif that was only a pause, raise `stall` in the case file");
}

TEST(Completed, FailsForWhatIsMissingThoughAllExitedWithZero) {
  for (const auto& [fields, expected] : std::vector<std::pair<Json, std::string>>{
           {{{"type", "step"}, {"step", 2}}, "step 2, rank 1: step 2 has no line"},
           {{{"type", "step"}, {"step", 3}}, "step 3, rank 1: step 3 has no line"},
           {{{"type", "end"}}, "step 3, rank 1: the record has no `end`"},
           {Json::object(), "rank 1: the trainer wrote no rank-1.jsonl"}}) {
    ToyRun run(2);
    run.drop(fields, 1);
    EXPECT_THAT(told(run.check("completed")), StartsWith(expected));
  }
}

TEST(Completed, SomeRankMustSendTheLoss) {
  ToyRun run(2);
  run.line(0, {{"type", "step"}, {"step", 2}}).json["metrics"] = Json::object();
  EXPECT_EQ(told(run.check("completed")), "pass");
  run.line(1, {{"type", "step"}, {"step", 2}}).json["metrics"].erase("loss");
  EXPECT_THAT(told(run.check("completed")), StartsWith("step 2: step 2 has no loss"));
}

TEST(Completed, ANanTensorComesBeforeTheLossThatItSpoils) {
  ToyRun run(2);
  for (const int rank : {0, 1})
    run.line(rank, {{"type", "step"}, {"step", 2}}).json["metrics"]["loss"] = "nan";
  EXPECT_EQ(told(run.check("completed")), "step 2: loss is nan");
  edit<double>(run.tensor(1, 1, kFirstWeight, "grad"), 3, [](double) { return NAN; });
  EXPECT_EQ(told(run.check("completed")),
            "step 1, layers.2.fc.weight, rank 1: 1 of 32 values in the role "
            "`grad` are not finite\nfirst at [2, 3]");
}

TEST(Completed, ANanCodeFails) {
  ToyRun run;
  edit<uint8_t>(run.tensor(0, 2, kFirstWeight, "fp8"), 9, [](uint8_t) { return 0xFF; });
  EXPECT_THAT(told(run.check("completed")), HasSubstr("`fp8` are not finite\nfirst at [1, 1]"));
}

TEST(Completed, HeedsWhatTheTrainerStates) {
  ToyRun run;
  run.add(0, {{"type", "error"}, {"step", 2}, {"message", "aten.foo ran in fp32"}});
  EXPECT_EQ(told(run.check("completed")), "step 2, rank 0: aten.foo ran in fp32");
  run.lines = {{0, {{"type", "unsupported"}, {"reason", "no FP8 here"}}}};
  EXPECT_EQ(run.examined().own.unsupported, "no FP8 here");
  EXPECT_FALSE(run.examined().own.passed());
}

TEST(Completed, GivingUpHalfWayIsNotUnsupported) {
  ToyRun run;
  run.add(0, {{"type", "unsupported"}, {"reason", "tired"}});
  EXPECT_EQ(run.examined().own.unsupported, "");
  EXPECT_THAT(told(run.check("completed")), HasSubstr("tired"));
}

// Steps 1 and 2 on one rank, then `second` from a new launch.
ToyRun resumed_by(const ToyRun& second, int first_step) {
  ToyRun run;
  run.drop({{"step", 3}});
  run.spec.phases[0].last_step = 2;
  run.spec.phases.push_back(
      {.name = "resume", .ranks = second.spec.ranks, .first_step = first_step, .last_step = 3});
  second.examined();
  run.outcome.phases.push_back(second.outcome.phases[0]);
  return run;
}

TEST(Completed, AResumeMustGoOnWhereTheFirstPhaseEnded) {
  ToyRun second(2);
  EXPECT_THAT(told(resumed_by(second, 3).check("completed")),
              HasSubstr("started again instead of resuming"));
  second.drop({{"step", 1}});
  second.drop({{"step", 2}});
  const FinishedRun baseline = ToyRun().examined();
  ToyRun run = resumed_by(second, 3);
  EXPECT_EQ(told(run.check("baseline", {&baseline})), "pass");
  run.outcome.phases.pop_back();
  EXPECT_EQ(told(run.check("completed")), ": not every phase was launched");
}

TEST(Completed, ALaterPhaseDoesNotHideANanEvaluation) {
  const auto evaluation = [](const Json& loss) {
    return Json{{"type", "eval"}, {"step", 2}, {"metrics", {{"loss", loss}}}};
  };
  ToyRun second;
  second.drop({{"step", 1}});
  second.add(0, evaluation(4));
  ToyRun run = resumed_by(second, 2);
  run.add(0, evaluation("nan"));
  EXPECT_EQ(told(run.check("completed")), "step 2: evaluation loss is nan");
}

TEST(Replicas, AResumeMustSendItsTensorsToo) {
  ToyRun second;
  second.drop({{"step", 1}});
  second.drop({{"step", 2}});
  second.drop({{"type", "tensor"}});
  EXPECT_THAT(told(resumed_by(second, 3).check("replicas")),
              StartsWith("step 3, rank 0: no tensor was sent"));
}

TEST(Twin, RepeatedStepsMustMatchTheEarlierPhase) {
  ToyRun second;
  second.drop({{"step", 1}});
  EXPECT_EQ(told(resumed_by(second, 2).check("twin")), "pass");
  second.line(0, {{"type", "step"}, {"step", 2}}).json["metrics"]["loss"] = 4.5;
  EXPECT_THAT(told(resumed_by(second, 2).check("twin")),
              StartsWith("step 2: loss is 4.5, and 4 in the earlier phase"));
}

TEST(Completed, ALogMayBeSparseButItsLossMustNotVanish) {
  ToyRun run;
  run.recipe = Json::array();
  run.spec.metrics = {{"reader", "megatron"}, {"every", 2}};
  run.spec.phases[0].last_step = 5;
  const std::string second = "iteration 2/5 | lm loss: 3.0 | loss scale: 1.0 |\n";
  run.log(0, second);
  EXPECT_THAT(told(run.check("completed")), StartsWith("step 4: step 4 has no loss"));
  run.log(0, second + "iteration 4/5 | loss scale: 1.0 |\n");
  EXPECT_EQ(told(run.check("completed")),
            "step 4: loss is nan, or its field is missing from the line");
  run.log(0, second + "iteration 4/5 | lm loss: 2.0 | loss scale: 1.0 |\n");
  EXPECT_EQ(told(run.check("completed")), "pass");
}

std::string crash_text(const std::string& log) {
  const Crash crash = find_crash(log).value_or(Crash{});
  return std::to_string(crash.rank.value_or(-1)) + " " + crash.signature;
}

TEST(Crash, IsFoundInEachKindOfLog) {
  EXPECT_EQ(crash_text("INFO: rank 0: all is well\n"), "-1 ");
  EXPECT_EQ(crash_text(std::string("app: rank 0: loaded\n") + kTraceback),
            "-1 ValueError at model.py:42 in forward");
  EXPECT_EQ(crash_text("trainer: rank 3: fp8 shard 12 is empty\n"), "3 fp8 shard N is empty");
  EXPECT_EQ(crash_text("trainer: rank 1: rank 0 waits in [0, 1, 12]; rank 1 has finished\n"),
            "1 rank N waits in [N]");
  const std::string uncaught =
      "terminate called after throwing an instance of 'c10::Error'\n  what():  size 5 is odd\n";
  EXPECT_EQ(crash_text(uncaught), "-1 c10::Error: size N is odd");
  EXPECT_EQ(crash_text(uncaught +
                       "Exception raised from view at /a/Shape.cpp:7 (most recent call first):\n"),
            "-1 c10::Error at Shape.cpp:7 in view");
  EXPECT_EQ(
      crash_text(
          "[rank1]:   File \"/a/x.py\", line 1, in f\n[rank0]:   File \"/a/y.py\", line 2, in g\n"
          "[rank0]: RuntimeError: Connection reset by peer\n[rank1]: KeyError: 3\n"
          "  File \"/t/api.py\", line 5, in launch\ntorch.errors.ChildFailedError: \n"),
      "1 KeyError at x.py:1 in f");
  EXPECT_EQ(
      crash_text("E api.py:9] failed (exitcode: -11) local_rank: 2 (pid: 7) of binary: python\n"),
      "2 its launcher saw exit code -11");
  EXPECT_EQ(
      crash_text("E api.py:9] failed (exitcode: -9) local_rank: 1 (pid: 7) of binary: python\n"
                 "  rank      : 5 (local_rank: 1)\n  rank      : 4 (local_rank: 0)\n"),
      "5 its launcher saw exit code -9");
  EXPECT_EQ(crash_text("srun: error: n2: task 3: Killed\nsrun: error: n1: tasks 0-2: Terminated\n"),
            "3 srun says: Killed");
}

TEST(Features, AreJudgedByTheirCounts) {
  for (const auto& [rule, expected] : std::vector<std::pair<FeatureRule, std::string>>{
           {{"fp8", true, 12}, "pass"},
           {{"overlap", false}, "pass"},
           {{"overlap"}, ": `overlap` was asked for, but never ran"},
           {{"fp8", false}, ": `fp8` ran 12 times, but the case did not ask for it"},
           {{"fp8", true, 24}, ": `fp8` ran 12 times, not 24"},
           {{"buffers", true, 1, "UB: .* ready"}, "pass"},
           {{"buffers", true, {}, "UB: off"}, ": `buffers` was asked for, but never ran"}}) {
    ToyRun run(2);
    run.log(1, "UB: all ready\n");
    run.spec.features = {rule};
    EXPECT_THAT(told(run.check("features")), StartsWith(expected));
  }
}

TEST(Features, ALogCannotShowThatOneWithNoPatternWasOff) {
  ToyRun run;
  run.spec.metrics = "torchtitan";
  run.log(0, "step: 1 loss: 3.0\nstep: 2 loss: 2.0\nstep: 3 loss: 1.0\n");
  run.spec.features = {{"fp8", false}};
  EXPECT_EQ(told(run.check("features")), "n/a");
  run.spec.features = {{"fp8", true}};
  EXPECT_THAT(told(run.check("features")), HasSubstr("give the feature a `pattern`"));
}

TEST(Expectations, AreValidatedAllAtOnce) {
  RunSpec spec;
  spec.metrics = "tensorbord";
  spec.required_checks = {"replica"};
  EXPECT_THAT(refusal([&] { validate_expectations(spec); }),
              testing::AllOf(HasSubstr("`tensorboard`"), HasSubstr("`replicas`")));
}

}  // namespace
}  // namespace fp8check
