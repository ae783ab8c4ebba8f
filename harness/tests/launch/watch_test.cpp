#include <gmock/gmock.h>

#include "harness/launch/bounded_log.h"
#include "harness/launch/helper.h"
#include "harness/launch/launcher.h"
#include "harness/launch/stall_watch.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {

TEST(StallWatch, GoesByTheRunsOwnPace) {
  StallWatch quick(std::nullopt);
  EXPECT_FALSE(quick.observe(1, true, 1));
  EXPECT_FALSE(quick.observe(1, true, 30));
  EXPECT_EQ(quick.observe(1, true, 32), 31);

  StallWatch slow(std::nullopt);
  EXPECT_FALSE(slow.observe(0, false, 90));  // still starting up
  EXPECT_FALSE(slow.observe(1, true, 100));
  EXPECT_FALSE(slow.observe(1, true, 1000));
  EXPECT_TRUE(slow.observe(1, true, 1200));
}

TEST(StallWatch, AStatedLimitHoldsFromTheFirstSignOfLife) {
  StallWatch stated(5);
  EXPECT_FALSE(stated.observe(0, false, 50));
  EXPECT_FALSE(stated.observe(1, false, 60));
  EXPECT_TRUE(stated.observe(1, false, 66));
  StallWatch off(0);
  EXPECT_FALSE(off.observe(1, true, 1));
  EXPECT_FALSE(off.observe(1, true, 1e6));
}

TEST(BoundedLog, KeepsBothEnds) {
  const Scratch scratch;
  const auto kept = [&](const std::string& text) {
    BoundedLog log(scratch.path() / "log", 3);
    for (const char c : text) log.append({&c, 1});
    log.finish();
    return read_tail(scratch.path() / "log", 100);
  };
  EXPECT_EQ(kept("abcdef"), "abcdef");
  EXPECT_EQ(kept("abcdefghijklmnop"), "abc\n[fp8check left out 10 bytes here]\nnop");
}

TEST(BoundedLog, SaysWhenTheDiskIsFull) {
  BoundedLog log("/dev/full");
  log.append("text");
  EXPECT_EQ(log.error(), "No space left on device");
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
