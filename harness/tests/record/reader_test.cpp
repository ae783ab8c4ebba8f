#include "harness/record/reader.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <fstream>

#include "harness/record/tensorboard.h"
#include "harness/tests/support/record_files.h"
#include "harness/tests/support/replay.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// `write` stands for what the trainer does besides printing `log`.
PhaseRecord read_with(
    const Json& metrics, const std::string& log, const Scratch& scratch = Scratch(),
    const std::function<void()>& write = [] {}) {
  PhaseOutcome phase{.out = scratch.path(), .scratch = scratch.path() / "shared"};
  phase.processes.push_back({.log = scratch.write("rank.log", log)});
  replay({.metrics = metrics}, phase, write);
  return Reader(metrics, {}).read({phase}).phases.at(0);
}

std::string megatron_line(int step, const std::string& fields, int skipped, int nan = 0) {
  return fmt::format(
      "iteration {}/99 |{} loss scale: 4096.0 | number of skipped iterations: {} | number of nan "
      "iterations: {} |\n",
      step, fields, skipped, nan);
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
           {{{"reader", "regex"}, {"pattern", "step (?<step>.*)"}}, "group for each metric"},
           {{{"reader", "megatron"}, {"evry", 2}}, "did you mean `every`"},
           {{{"reader", "megatron"}, {"every", 0}}, "a whole number from 1"}}) {
    EXPECT_THAT(refusal([&settings = metrics] { std::ignore = Reader(settings, {}); }),
                HasSubstr(cause));
  }
}

TEST(MegatronReader, KnowsTheStepsThatLossScalingSkipped) {
  const PhaseRecord read =
      read_with("megatron", megatron_line(10, "", 10) +
                                megatron_line(20, " lm loss: 9.0 | grad norm: inf |", 6) +
                                megatron_line(30, " lm loss: 0.000000E+00 |", 10) +
                                megatron_line(40, " lm loss: 8.0 | grad norm: 2.0 |", 0));
  EXPECT_THAT(read.steps, ElementsAre(10, 20, 30, 40));
  EXPECT_THAT(read.skipped, ElementsAre(10, 30));
  EXPECT_THAT(read.metrics.at("loss"), ElementsAre(testing::Key(20), testing::Key(40)));
  EXPECT_THAT(read.metrics.at("grad_norm"), ElementsAre(testing::Key(40)));
}

TEST(MegatronReader, SkippedStepsExcuseNoNanLoss) {
  for (const std::string& line : {megatron_line(20, "", 3), megatron_line(20, "", 10, 1),
                                  megatron_line(20, " lm loss: nan |", 10)}) {
    const PhaseRecord read = read_with("megatron", megatron_line(10, " lm loss: 9.0 |", 0) + line);
    EXPECT_TRUE(std::isnan(read.metrics.at("loss").at(20).value)) << line;
  }
}

TEST(RegexReader, TakesSkippedStepsFromAGroupOrFromTheLossScale) {
  const std::string pattern = R"((?<step>\d) (?<loss>\S+) (?<grad_norm>\S+))";
  const std::string log = "1 3.0 inf 1024\n2 2.0 1.0 512\n3 2.0 nan 1\n";
  EXPECT_THAT(read_with({{"pattern", pattern}}, log).skipped, ElementsAre());
  EXPECT_THAT(read_with({{"pattern", pattern + R"( (?<loss_scale>\d+))"}}, log).skipped,
              ElementsAre(1));
  EXPECT_THAT(read_with({{"pattern", {pattern, "(?<skipped>OVERFLOW)"}}},
                        "1 3.0 inf\nOVERFLOW\n2 2.0 1.0\n")
                  .skipped,
              ElementsAre(1));
}

TEST(TensorboardReader, ReadsBothEncodingsAndLetsALaterFileWin) {
  const Scratch scratch;
  const PhaseRecord read =
      read_with({{"reader", "tensorboard"}, {"path", "{scratch}/tb"}}, "", scratch, [&] {
        scratch.write("shared/tb/events.out.tfevents.100.a",
                      scalar_event("loss-scale", 1, 4096) + scalar_event("lm loss", 2, 9) +
                          scalar_event("lm loss vs samples", 8, 3));
        scratch.write(
            "shared/tb/events.out.tfevents.200.a",
            scalar_event("lm loss", 2, 2.5, true) + scalar_event("lm loss", 3, 2).substr(0, 30));
      });
  EXPECT_THAT(read.steps, ElementsAre(1, 2));
  EXPECT_THAT(read.skipped, ElementsAre(1));
  EXPECT_EQ(read.metrics.at("loss").at(2).value, 2.5);
  EXPECT_THAT(read_with("tensorboard", "").damage, HasSubstr("no TensorBoard event file"));
}

TEST(Readers, ReadOnlyWhatThisLaunchWrote) {
  for (const std::string kind : {"torchtitan", "tensorboard"}) {
    const auto step = [&](int number) {
      return kind == "tensorboard" ? scalar_event("loss", number, 3)
                                   : fmt::format("step: {}  loss: 3.0\n", number);
    };
    const Scratch scratch;
    const Path file = scratch.path() / "logs/events.out.tfevents.1";
    const auto after = [&](const std::function<void()>& write) {
      write_file(file, step(1) + step(2));
      return read_with({{"reader", kind}, {"path", "logs"}}, "", scratch, write);
    };
    const auto stale = HasSubstr("was there before the launch");
    EXPECT_THAT(after([] {}).damage, stale);
    EXPECT_THAT(
        after([&] { last_write_time(file, last_write_time(file) + std::chrono::hours(1)); }).damage,
        stale);
    EXPECT_THAT(after([&] { rename(file, Path(file.string() + ".old")); }).damage, stale);
    remove(Path(file.string() + ".old"));
    EXPECT_THAT(after([&] { std::ofstream(file, std::ios::app) << step(3); }).steps,
                ElementsAre(3));
    // Written anew, in place or by another file, with the very same bytes.
    EXPECT_THAT(after([&] { std::ofstream(file) << step(1) + step(2); }).steps, ElementsAre(1, 2));
    EXPECT_THAT(after([&] { write_file(file, step(1) + step(2) + step(3)); }).steps,
                ElementsAre(1, 2, 3));
    EXPECT_THAT(after([&] { write_file(file.string() + "0", step(1)); }).steps, ElementsAre(1));
  }
}

TEST(Readers, PassOverALinkThatLeadsToItself) {
  for (const char* kind : {"torchtitan", "tensorboard"}) {
    for (const std::string path : {"logs", "logs/latest"}) {
      const Scratch scratch;
      const PhaseRecord read = read_with({{"reader", kind}, {"path", path}}, "", scratch, [&] {
        scratch.write("logs/a.log", "step: 1  loss: 3.0\n");
        scratch.write("logs/events.out.tfevents.1", scalar_event("loss", 1, 3));
        std::filesystem::create_symlink("latest", scratch.path() / "logs/latest");
      });
      EXPECT_EQ(read.damage.empty(), path == "logs");
    }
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
