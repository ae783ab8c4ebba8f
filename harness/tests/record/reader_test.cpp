#include "harness/record/reader.h"

#include <gmock/gmock.h>

#include <cmath>

#include "harness/record/tensorboard.h"
#include "harness/tests/support/record_files.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

PhaseRecord read_with(const Json& metrics, const std::string& log,
                      const Scratch& scratch = Scratch()) {
  PhaseOutcome phase{.out = scratch.path(), .scratch = scratch.path() / "shared"};
  phase.processes.push_back({.log = scratch.write("rank.log", log)});
  return Reader(metrics, {}).read({{}}, {phase}).phases.at(0);
}

TEST(MegatronReader, ReadsLinesAsTheyComeInTheWild) {
  const std::string line =
      "iteration 2/9 | lm loss: 5.100000E+00 | loss scale: 1.0 | grad norm: 2.000 |";
  const PhaseRecord read = read_with(
      "megatron",
      "[default3]: [2026-01-01 10:00:00] iteration   1/   9 | elapsed time per iteration (ms): 3.5 "
      "|"
      " lm loss: 6.246640E+00 | loss scale: 1.0 | grad norm: 2.164 |\r\n"
      " validation loss at iteration 1 | lm loss value: 9.000000E+00 | lm loss PPL: 2.7E+02 |\n"
      "1: \x1b[32m" +
          line + "\x1b[0m\n" + line + "\nsaving at iteration 2 to /a/b | x |\n");
  EXPECT_EQ(read.damage, "");
  EXPECT_THAT(read.steps, ElementsAre(1, 2));
  EXPECT_EQ(read.metrics.at("loss").at(1).value, 6.24664);
  EXPECT_DOUBLE_EQ(read.metrics.at("loss").at(1).resolution, 5e-7);
  EXPECT_EQ(read.metrics.at("grad_norm").at(2).value, 2);
  EXPECT_EQ(read.metrics.size(), 2);
}

TEST(MegatronReader, TakesAVanishedLossForNan) {
  const PhaseRecord read =
      read_with("megatron", " iteration 1/9 | loss scale: 1.0 | grad norm: 1.000 |\n");
  EXPECT_TRUE(std::isnan(read.metrics.at("loss").at(1).value));
}

TEST(MegatronReader, RefusesTwoValuesForOneStep) {
  EXPECT_THAT(
      read_with("megatron", "iteration 1/9 | lm loss: 1.0 |\niteration 1/9 | lm loss: 2.0 |")
          .damage,
      HasSubstr("rank.log:2: step 1 has two values of loss"));
}

TEST(TorchtitanReader, SkipsValidationAndStagesWithoutTheLoss) {
  const PhaseRecord read =
      read_with("torchtitan",
                "[rank0]:[titan] 10:00:00,1 - root - INFO - step:  1  loss: -1.0000  grad_norm:  "
                "1.4604  tps: 1,200\n"
                "[rank1]:[titan] INFO - \x1b[31mstep:  1  \x1b[32mloss:  8.0277  "
                "\x1b[38;2;180;60;0mgrad_norm:  1.4604  "
                "memory:  1.2GiB(1.5%)  tps: 1,300\n"
                "[rank1]:[titan] INFO - validate step:  1  loss:  7.0000  memory: 1GiB\n"
                "[rank1]:[titan] INFO - step: 1000  loss: -0.0013  grad_norm: nan\n");
  EXPECT_EQ(read.damage, "");
  EXPECT_EQ(read.metrics.at("loss").at(1).value, 8.0277);
  EXPECT_EQ(read.metrics.at("loss").at(1000).value, -0.0013);
  EXPECT_TRUE(std::isnan(read.metrics.at("grad_norm").at(1000).value));
}

TEST(RegexReader, JoinsSeveralPatternsAndShiftsSteps) {
  const Json metrics{{"pattern", {R"(it (?<step>\d+) L=(?<loss>\S+))", R"(^acc (?<accuracy>\S+))"}},
                     {"step_offset", 1}};
  const PhaseRecord read =
      read_with(metrics, "it 0 L=3\n" + std::string(200000, 'i') + "\nacc 0.5\rit 1 L=2\n");
  EXPECT_THAT(read.steps, ElementsAre(1, 2));
  EXPECT_EQ(read.metrics.at("accuracy").at(1).value, 0.5);
}

TEST(Readers, SayWhatTheyFoundInstead) {
  EXPECT_THAT(read_with("megatron", "hello\n").damage, HasSubstr("found no step at all"));
  const Json metrics{{"reader", "megatron"}, {"names", {{"zeros", "num zero"}}}};
  EXPECT_THAT(read_with(metrics, "iteration 1/9 | num zeros: 1.0 |").damage,
              HasSubstr("did you mean `num_zeros`"));
}

TEST(Readers, RefuseBadSettings) {
  for (const auto& [metrics, cause] : std::vector<std::pair<Json, std::string>>{
           {"megatrn", "did you mean `megatron`"},
           {{{"reader", "regex"}, {"pattern", "loss (?<loss>.*)"}}, "a group named `step`"},
           {{{"reader", "megatron"}, {"evry", 2}}, "did you mean `every`"},
           {{{"reader", "megatron"}, {"every", 0}}, "a whole number from 1"}}) {
    EXPECT_THAT(refusal([&settings = metrics] { std::ignore = Reader(settings, {}); }),
                HasSubstr(cause));
  }
}

TEST(TensorboardReader, ReadsBothEncodingsAndLetsALaterFileWin) {
  const Scratch scratch;
  scratch.write("shared/tb/events.out.tfevents.100.a",
                scalar_event("lm loss", 1, 3) + scalar_event("lm loss", 2, 9) +
                    scalar_event("lm loss vs samples", 8, 3));
  scratch.write(
      "shared/tb/events.out.tfevents.200.a",
      scalar_event("lm loss", 2, 2.5, true) + scalar_event("lm loss", 3, 2).substr(0, 30));
  const PhaseRecord read =
      read_with({{"reader", "tensorboard"}, {"path", "{scratch}/tb"}}, "", scratch);
  EXPECT_THAT(read.steps, ElementsAre(1, 2));
  EXPECT_EQ(read.metrics.at("loss").at(2).value, 2.5);
  EXPECT_THAT(read_with("tensorboard", "").damage, HasSubstr("no TensorBoard event file"));
}

TEST(Readers, SplitAnOutputThatPhasesShare) {
  const Scratch scratch;
  const std::vector<PhaseOutcome> launched{{.out = "1", .scratch = scratch.path()},
                                           {.out = "2", .scratch = scratch.path()}};
  const auto steps_by_phase = [&](const char* kind, const char* path) {
    const Record record =
        Reader({{"reader", kind}, {"path", path}}, {})
            .read({{.last_step = 1}, {.first_step = 2, .last_step = 2}}, launched);
    return std::vector{record.phases.at(0).steps, record.phases.at(1).steps};
  };
  scratch.write("log", "step: 1  loss: 3.0\nstep: 2  loss: 2.0\n");
  EXPECT_THAT(steps_by_phase("torchtitan", "{scratch}/log"),
              ElementsAre(ElementsAre(1), ElementsAre(2)));
  // The second launch began again, and that stays visible.
  scratch.write("tb/events.out.tfevents.1", scalar_event("loss", 1, 3));
  scratch.write("tb/events.out.tfevents.2",
                scalar_event("loss", 1, 3) + scalar_event("loss", 2, 2));
  EXPECT_THAT(steps_by_phase("tensorboard", "{scratch}/tb"),
              ElementsAre(ElementsAre(1), ElementsAre(1, 2)));
}

TEST(Readers, TheFirstPhaseKeepsItsOwnValuesOfRepeatedSteps) {
  const Scratch scratch;
  scratch.write("events.out.tfevents.1", scalar_event("loss", 1, 3) + scalar_event("loss", 2, 2));
  scratch.write("events.out.tfevents.2", scalar_event("loss", 2, 7));
  scratch.write("events.out.tfevents.3", scalar_event("loss", 2, 7));
  const PhaseOutcome phase{.scratch = scratch.path()};
  const Record record = Reader({{"reader", "tensorboard"}, {"path", "{scratch}"}}, {})
                            .read({{.last_step = 2}, {.first_step = 2}}, {phase, phase});
  EXPECT_EQ(record.phases[0].metrics.at("loss").at(2).value, 2);
  EXPECT_EQ(record.phases[1].metrics.at("loss").at(2).value, 7);
}

TEST(Readers, PassOverALinkThatLeadsToItself) {
  const Scratch scratch;
  scratch.write("logs/a.log", "step: 1  loss: 3.0\n");
  scratch.write("logs/events.out.tfevents.1", scalar_event("loss", 1, 3));
  std::filesystem::create_symlink("latest", scratch.path() / "logs/latest");
  for (const char* kind : {"torchtitan", "tensorboard"}) {
    EXPECT_EQ(read_with({{"reader", kind}, {"path", "logs"}}, "", scratch).damage, "");
    EXPECT_NE(read_with({{"reader", kind}, {"path", "logs/latest"}}, "", scratch).damage, "");
  }
}

TEST(TensorboardReader, NoticesEveryChangedByte) {
  const std::string events = scalar_event("loss", 1, 3);
  for (size_t at = 0; at < events.size(); ++at) {
    std::string damaged = events;
    damaged[at] ^= 1;
    Metrics metrics;
    EXPECT_THAT(refusal([&] { parse_events(damaged, {}, metrics); }), HasSubstr("checksum"));
  }
}

}  // namespace
}  // namespace fp8check
