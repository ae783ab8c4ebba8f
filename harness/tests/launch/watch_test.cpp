#include <gmock/gmock.h>

#include "harness/launch/bounded_log.h"
#include "harness/launch/helper.h"
#include "harness/launch/launcher.h"
#include "harness/launch/supervise.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {

TEST(StallWatch, APauseIsNoStallButAHangIs) {
  const Heartbeats beats{.record = 1, .trained = true};
  StallWatch quick(std::nullopt, 600, true);
  EXPECT_FALSE(quick.observe(beats, 1));
  EXPECT_FALSE(quick.observe(beats, 300));
  EXPECT_EQ(quick.observe(beats, 302), 301);

  StallWatch patient(std::nullopt, 3600, true);
  EXPECT_FALSE(patient.observe(beats, 1));
  EXPECT_FALSE(patient.observe(beats, 1800));
  EXPECT_TRUE(patient.observe(beats, 1802));

  StallWatch slow(std::nullopt, 600, true);
  EXPECT_FALSE(slow.observe({}, 90));  // still starting up
  EXPECT_FALSE(slow.observe(beats, 100));
  EXPECT_FALSE(slow.observe(beats, 1000));
  EXPECT_TRUE(slow.observe(beats, 1200));
}

TEST(StallWatch, OutputIsAHeartbeatUnlessALimitIsStatedForARecord) {
  for (const auto& [stated, writes_record, stalls] :
       {std::tuple(std::optional<double>(), true, false), {5, false, false}, {5, true, true}}) {
    StallWatch watch(stated, 600, writes_record);
    EXPECT_FALSE(watch.observe({.record = 1, .output = 1, .trained = true}, 1));
    EXPECT_EQ(watch.observe({.record = 1, .output = 2, .trained = true}, 500).has_value(), stalls);
  }
}

TEST(StallWatch, NothingIsAStallAfterTheEnd) {
  for (const std::optional<double> stated : {std::optional<double>(), {5}}) {
    StallWatch watch(stated, 600, true);
    for (const double now : {1.0, 1e6})
      EXPECT_FALSE(watch.observe({.record = 1, .trained = true, .finished = true}, now));
  }
}

TEST(StallWatch, RanksThatWaitForOneThatLeftAreSoonStopped) {
  StallWatch watch(std::nullopt, 600, true);
  const Heartbeats beats{.record = 1, .trained = true, .abandoned = true};
  EXPECT_FALSE(watch.observe(beats, 1));
  EXPECT_TRUE(watch.observe(beats, 32));
}

TEST(StallWatch, AStatedLimitHoldsFromTheFirstSignOfLife) {
  StallWatch stated(5, 600, true);
  EXPECT_FALSE(stated.observe({}, 50));
  EXPECT_FALSE(stated.observe({.record = 1}, 60));
  EXPECT_TRUE(stated.observe({.record = 1}, 66));
  StallWatch off(0, 600, true);
  for (const double now : {1.0, 1e6})
    EXPECT_FALSE(off.observe({.record = 1, .trained = true}, now));
}

std::string kept_of(const std::string& text, size_t limit) {
  const Scratch scratch;
  const Secrets secrets({.variables = {{"PW_TOKEN", "madeup0123456789"}}});
  BoundedLog log(scratch.path() / "log", secrets, limit);
  for (const char c : text) log.append({&c, 1});
  log.finish();
  return read_tail(scratch.path() / "log", 100);
}

TEST(BoundedLog, KeepsBothEnds) {
  EXPECT_EQ(kept_of("abcdef", 3), "abcdef");
  EXPECT_EQ(kept_of("abcdefghijklmnop", 3), "abc\n[fp8check left out 10 bytes here]\nnop");
}

TEST(BoundedLog, IsNeverCutWithinASecret) {
  EXPECT_EQ(kept_of("madeup0123456789 and madeup0123456789", 8),
            "$PW_TOKE\n[fp8check left out 7 bytes here]\nPW_TOKEN");
}

TEST(BoundedLog, SaysWhenTheDiskIsFull) {
  const Secrets secrets;
  BoundedLog log("/dev/full", secrets);
  log.append("text\n");
  EXPECT_EQ(log.error(), ENOSPC);
}

TEST(Process, AHelperGivesItsOutputOrTheReasonForNone) {
  const Environment environment = Environment::of_this_process();
  ForkServer fork_server;
  EXPECT_EQ(
      capture_output(fork_server, {"sh", "-c", "cat; echo a; echo b >&2"}, environment, 60).output,
      "a\nb\n");
  EXPECT_FALSE(capture_output(fork_server, {"false"}, environment, 60).succeeded);
  EXPECT_EQ(capture_output(fork_server, {"no-such-program"}, environment, 60).output,
            "no-such-program was not found");
  EXPECT_EQ(capture_output(fork_server, {"sleep", "600"}, environment, 0.01).output,
            "sleep did not answer in time");
}

TEST(Prefix, TakesTheCommandAsWordsOrAsOneLine) {
  EXPECT_THAT(behind_prefix({"docker", "exec", "{host}"}, "a", {"echo", "b c"}),
              testing::ElementsAre("docker", "exec", "a", "echo", "b c"));
  EXPECT_THAT(behind_prefix({"ssh", "{host}", "{command}"}, "a", {"echo", "b c"}),
              testing::ElementsAre("ssh", "a", "echo 'b c'"));
}

}  // namespace fp8check
