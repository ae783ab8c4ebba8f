#include "harness/run/scheduler.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>

#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

class Scheduling : public testing::Test {
 protected:
  void run(const std::vector<Job>& jobs) {
    run_jobs(jobs, resources, stop, {[] {}, [] {}});
  }

  Scratch locks;
  StopSignal stop;
  Resources resources{{.cores = 3, .gpus = {{"GPU-a"}}}, 0, locks.path()};
};

TEST_F(Scheduling, FillsTheCoresAndNeverOverfillsThem) {
  std::atomic<int> busy = 0;
  std::atomic<int> done = 0;
  std::latch together(2);
  const auto job = [&](int cores, bool waits) {
    return Job{{cores}, [&, cores, waits](const Grant&, const auto&) {
                 EXPECT_LE(busy += cores, 3);
                 if (waits) together.arrive_and_wait();
                 busy -= cores;
                 ++done;
               }};
  };
  run({job(2, true), job(3, false), job(2, false),
       job(1, true)});  // the last has to jump the queue
  EXPECT_EQ(done, 4);
}

TEST_F(Scheduling, TheNextRunGetsTheGpuWhileThisOneIsChecked) {
  std::latch second_started(1);
  bool overlapped = false;
  run({{{1, 1},
        [&](const Grant&, const auto& free_gpus) {
          free_gpus();
          second_started.wait();
          overlapped = true;
        }},
       {{1, 1}, [&](const Grant&, const auto&) { second_started.count_down(); }}});
  EXPECT_TRUE(overlapped);
}

TEST_F(Scheduling, AnErrorStopsTheRestAndIsThrown) {
  bool ran = false;
  const std::vector<Job> jobs{
      {{3}, [](const Grant&, const auto&) { throw std::length_error("x"); }},
      {{3}, [&](const Grant&, const auto&) { ran = true; }}};
  EXPECT_THROW(run(jobs), std::length_error);
  EXPECT_FALSE(ran);
}

}  // namespace
}  // namespace fp8check
