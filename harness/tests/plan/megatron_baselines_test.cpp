#include <gmock/gmock.h>

#include "harness/cases/case_file.h"
#include "harness/plan/resolve.h"
#include "harness/plan/selection.h"

namespace fp8check {
namespace {

Config megatron_baseline(const std::string& keys) {
  const Path home(FP8CHECK_SOURCE_DIR);
  const Selection selection{.targets = {home / "runners/cases/megatron-te-cover" / keys}};
  const Case subject = select_cases(selection, {}, home).cases.at(0);
  return reset_case(subject, subject.file->trainer.baseline,
                    {.device = "cpu", .context = {{"device", "cpu"}}})
      .config;
}

TEST(MegatronBaselines, KeepDataParallelismWhereTheFirstGradientsUnderflow) {
  const auto dp_and_scale = [](const std::string& keys) {
    const Config config = megatron_baseline("numerics=native,fp8=delayed,dp=2," + keys);
    return std::pair(config["dp"].get<int>(), config["backward_scale"].get<int>());
  };
  EXPECT_EQ(dp_and_scale("seq=512"), std::pair(1, 2));
  EXPECT_EQ(dp_and_scale("seq=4096"), std::pair(2, 1));
  EXPECT_EQ(dp_and_scale("seq=4096,backward_scale=4"), std::pair(1, 8));
}

TEST(MegatronBaselines, KeepStatisticsWherePartOfATileIsGathered) {
  EXPECT_EQ(megatron_baseline("fp8=block,inspect=on,tensor=tp2-sp,seq=128")["inspect"], true);
  EXPECT_EQ(megatron_baseline("fp8=block,inspect=on,tensor=tp2-sp,seq=256")["inspect"], false);
}

}  // namespace
}  // namespace fp8check
