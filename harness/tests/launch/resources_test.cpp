#include "harness/launch/resources.h"

#include <gmock/gmock.h>

#include "harness/launch/locks.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::ElementsAre;

Machine two_gpus() {
  return {.cores = 4, .gpus = {{"GPU-a"}, {"GPU-b"}}};
}

}  // namespace

TEST(Resources, ARunWiderThanTheMachineRunsAlone) {
  const Scratch locks;
  Resources resources(two_gpus(), 0, locks.path());
  const Grant small = resources.try_take({1}).value();
  EXPECT_FALSE(resources.try_take({32}));
  resources.give_back(small);
  EXPECT_TRUE(resources.try_take({32}));
  EXPECT_FALSE(resources.has_free_core());
}

TEST(Resources, RunsShareAGpuOnlyAsFarAsTheirManifestAllows) {
  const Scratch locks;
  Resources resources(two_gpus(), 100, locks.path());
  EXPECT_THAT(resources.try_take({1, 1, 1}).value().gpus, ElementsAre(0));
  for (int i = 0; i < 3; ++i)
    EXPECT_THAT(resources.try_take({1, 1, 3}).value().gpus, ElementsAre(1));
  EXPECT_FALSE(resources.try_take({1, 1, 3}));
  EXPECT_TRUE(resources.try_take({1, 0}));
}

TEST(Resources, TwoHarnessesNeverHoldOneGpu) {
  const Scratch locks;
  Resources first(two_gpus(), 0, locks.path());
  Resources second(two_gpus(), 0, locks.path());
  const Grant held = first.try_take({1, 1, 8}).value();
  EXPECT_FALSE(second.try_take({1, 2, 8}));
  const Grant other = first.try_take({1, 1, 8}).value();  // the failed claim kept nothing
  EXPECT_THAT(other.gpus, ElementsAre(1));
  first.give_back(other);
  first.release_idle_gpus();
  EXPECT_THAT(second.try_take({1, 1, 8}).value().gpus, ElementsAre(1));
  EXPECT_THAT(held.gpus, ElementsAre(0));
}

TEST(Resources, LeasedPortsDiffer) {
  const Scratch locks;
  std::vector<PortLease> leases;
  std::set<int> ports;
  for (int i = 0; i < 200; ++i) ports.insert(leases.emplace_back(lease_port(locks.path())).port);
  EXPECT_EQ(ports.size(), 200);
}

}  // namespace fp8check
