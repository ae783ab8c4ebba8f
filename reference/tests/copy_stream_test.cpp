#include "device/copy_stream.h"

#include "tests/support.h"

namespace reference {
namespace {

TEST(CopyStream, OnTheCpuAMissingWaitReadsNan) {
  CopyStream out(at::kCPU, nullptr, 0);
  CopyStream back(at::kCPU, nullptr, 0);
  const auto round_trip = [&](bool follows) {
    Transfer offloaded = out.copy({at::ones({2})}, {at::zeros({2})});
    if (follows) back.follow(offloaded);
    Transfer reloaded = back.copy(offloaded.targets(), {at::zeros({2})});
    EXPECT_TRUE(reloaded.targets()[0].isnan().all().item<bool>());
    reloaded.wait();
    return reloaded.targets()[0];
  };
  EXPECT_THAT(values_of(round_trip(true)), testing::ElementsAre(1, 1));
  EXPECT_TRUE(round_trip(false).isnan().all().item<bool>());
}

}  // namespace
}  // namespace reference
