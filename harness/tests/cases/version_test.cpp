#include "harness/cases/version.h"

#include <gmock/gmock.h>

#include "harness/tests/support/scratch.h"

namespace fp8check {

TEST(Version, SortsByPep440) {
  const std::vector<std::string> ascending{
      "1.9",           "1.10.0.dev0",     "1.10a1.dev2", "1.10a1", "1.10b1", "1.10-rc.1",
      "v1.10.0+cu130", "1.10.post0.dev1", "1.10-1",      "1.10.1", "1!0.1"};
  for (size_t i = 1; i < ascending.size(); ++i) {
    EXPECT_TRUE(std::is_lt(compare_versions(Version::parse(ascending[i - 1]).value(),
                                            Version::parse(ascending[i]).value())))
        << ascending[i];
  }
}

TEST(Version, RangesAdmitWhatPipWould) {
  const auto admits = [](const std::string& range, const std::string& version) {
    return VersionRange::parse(range, {}).contains(version);
  };
  EXPECT_TRUE(admits(">=1.9, <2", "1.10.0.dev0"));
  EXPECT_FALSE(admits(">=1.10", "1.10.0.dev0"));
  EXPECT_TRUE(admits(">=1.10.0.dev0", "1.10.0a0+git1234"));
  EXPECT_FALSE(admits("<2", "2.0.0.dev1"));
  EXPECT_FALSE(admits(">2", "2.post1"));
  EXPECT_TRUE(admits("==2.11", "2.11.0+cu130"));
  EXPECT_FALSE(admits("==2.11+cpu", "2.11.0+cu130"));
  EXPECT_TRUE(admits("~=0.15.2", "0.15.9"));
  EXPECT_FALSE(admits("~=0.15.2", "0.16"));
  EXPECT_FALSE(admits("!=1.*", "1.4"));
  EXPECT_TRUE(admits("", "anything"));
  EXPECT_FALSE(admits(">=1", "anything"));
  EXPECT_THAT(refusal([] { VersionRange::parse("=>1.0", {}); }),
              testing::HasSubstr("no version range"));
}

}  // namespace fp8check
