#include "harness/report/merge.h"

#include <gmock/gmock.h>

#include "harness/report/formats.h"
#include "harness/tests/report/made_results.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::vector<Part> shards_of(const Results& whole, int count, const Variables& labels = {}) {
  std::vector<Part> parts(count);
  for (int i = 0; i < count; ++i) {
    parts[i] = {"shard",
                {.complete = true,
                 .shard = {i + 1, count, "all"},
                 .labels = labels,
                 .origin = {{"shard", i}}}};
  }
  for (size_t i = 0; i < whole.cases.size(); ++i) {
    parts[i % count].results.cases.emplace_back(whole.cases[i]).labels = labels;
  }
  return parts;
}

TEST(Merge, BlamesOverAllShards) {
  Results whole = passing_smoke();
  fail_where(whole, "pp == 2 and fp8 == delayed");
  const Results merged = merge_results(shards_of(whole, 3), std::nullopt);
  EXPECT_EQ(merged.cases.size(), 48U);
  EXPECT_EQ(blame(merged).at(0).when, "pp == 2 and fp8 == delayed");
  EXPECT_EQ(merged.origin_of(merged.cases.back())["shard"], 2);
}

TEST(Merge, FailsWhereAShardIsMissingUnfinishedOrOfAnotherSelection) {
  const auto merged_after = [](const std::function<void(std::vector<Part>&)>& change) {
    std::vector<Part> parts = shards_of(passing_smoke(), 3, {{"te", "2.1"}});
    change(parts);
    return merge_results(parts, std::nullopt);
  };
  EXPECT_EQ(exit_code(merged_after([](auto&) {})), 0);
  const Results short_of_one = merged_after([](auto& parts) { parts.erase(parts.begin() + 1); });
  EXPECT_THAT(short_of_one.missing, ElementsAre("shard 2 of 3 [te=2.1]"));
  EXPECT_EQ(exit_code(short_of_one), 1);
  EXPECT_EQ(exit_code(merge_results({{"", short_of_one}}, std::nullopt)), 1);
  EXPECT_EQ(exit_code(merged_after([](auto& parts) { parts[2].results.complete = false; })), 1);
  EXPECT_EQ(
      exit_code(merged_after([](auto& parts) { parts[2].results.shard.selection = "other"; })), 1);
}

TEST(Merge, TakesACaseTwiceOnlyUnderOtherLabels) {
  const Part old = shards_of(passing_smoke(), 1, {{"te", "1"}})[0];
  const Part newer = shards_of(passing_smoke(), 1, {{"te", "2"}})[0];
  EXPECT_EQ(merge_results({old, newer}, std::nullopt).cases.size(), 96U);
  EXPECT_THAT(refusal([&] { merge_results({old, old}, std::nullopt); }), HasSubstr("--label"));
}

TEST(Merge, CarriesLogsAndCandidatesButNothingFromOutsideAPart) {
  const Scratch scratch;
  scratch.write("private", "not for the page");
  scratch.write("a/runs/rank-0.log", "the log's text");
  scratch.write("a/candidates/g.json", "{}");
  std::filesystem::create_symlink("../private", scratch.path() / "a/link");
  Results results = passing_matrix({{"tp", {1}}});
  results.cases[0].golden = "g.json";
  results.cases[0].phases = {
      {.logs = {"runs/rank-0.log", "../private", "link", scratch.path() / "private"}}};
  write_results(results, scratch.path() / "a");

  const Path out = scratch.path() / "out";
  const Results merged = merge_results(read_parts({scratch.path()}), out);
  EXPECT_TRUE(std::filesystem::exists(out / "candidates/g.json"));
  for (const Overview& overview :
       {overview_of(merged, out), overview_of(results, scratch.path() / "a")}) {
    EXPECT_THAT(page_html(overview), HasSubstr("the log's text"));
    EXPECT_THAT(page_html(overview), Not(HasSubstr("not for the page")));
  }
}

}  // namespace
}  // namespace fp8check
