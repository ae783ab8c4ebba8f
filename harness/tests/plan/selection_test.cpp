#include "harness/plan/selection.h"

#include <gmock/gmock.h>

#include "harness/plan/shard.h"
#include "harness/tests/support/toy_project.h"

namespace fp8check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Selecting : public testing::Test {
 protected:
  Listing select(Selection selection) const {
    if (selection.targets.empty()) selection.targets = {project.path() / "cases"};
    return select_cases(selection, {}, project.path());
  }
  Strings ids(const Selection& selection = {}) const {
    Strings result;
    for (const Case& subject : select(selection).cases) result.push_back(subject.id);
    return result;
  }
  std::string error(const Selection& selection = {}) const {
    return refusal([&] { select(selection); });
  }

  ToyProject project;
};

TEST_F(Selecting, LeavesOutAndCountsInvalidAndExcludedRows) {
  project.case_file(
      "matrix: {tp: [1, 2, 3], sp: [off, on]}\nexclude: ranks == 2 and not sp\n"
      "include: [{tp: 2, fp8: current}, {tp: 2, sp: on}]");
  EXPECT_THAT(ids(), ElementsAre("m/tp=1,sp=off", "m/tp=2,sp=on", "m/tp=2,sp=off,fp8=current"));
  const ExpansionSummary summary = select({}).files.at(0);
  EXPECT_EQ(summary.invalid_rows(), 3);
  EXPECT_EQ(summary.invalid.at("heads % tp != 0").example.cause,
            "4 heads do not split over 3 ranks");
  EXPECT_EQ(summary.excluded, 1);
}

TEST_F(Selecting, AnyValidIdRunsInAnyOrderAndSpelling) {
  project.case_file("matrix: {tp: [1, 2], overlap: [off, on]}");
  EXPECT_THAT(ids({{"m/overlap=tp+grad,lr=1e-3,tp=4", "m/tp=2", "m/overlap=False,tp=2"}}),
              ElementsAre("m/tp=4,overlap=grad+tp,lr=0.001", "m/tp=2,overlap=off"));
  EXPECT_THAT(error({{"m/tp=3"}}), HasSubstr("4 heads do not split over 3 ranks\n"));
  EXPECT_THAT(error({{"m/pt=2"}}), HasSubstr("unknown key `pt`"));
  EXPECT_THAT(error({{"m/tp=2,tp=1"}}), HasSubstr("set twice"));
  EXPECT_THAT(error({{"mm/tp=2"}}), HasSubstr("did you mean `m`?"));
}

TEST_F(Selecting, IdsNeedNoQuotingAndSelectTheirOwnCase) {
  project.write("cases/a b=é.yaml",
                "trainer: {command: x}\ntier: L0\nmatrix: {v: ['a b', 'x,y=z/%41', true, off, '1', "
                "[1, 2], '']}");
  const std::vector<Case> cases = select({}).cases;
  ASSERT_EQ(cases.size(), 7);
  for (const Case& subject : cases) {
    EXPECT_EQ(shell_quote(subject.id), subject.id);
    EXPECT_EQ(select({{subject.id}}).cases.at(0).config, subject.config) << subject.id;
    EXPECT_EQ(select({{target_in_folder(subject.file->path, subject.id)}}).cases.at(0).id,
              subject.id);
  }
}

TEST_F(Selecting, SetReplacesAnAxisAndJoinsTheId) {
  project.case_file("matrix: {tp: [1, 2], dp: [1, 2]}");
  EXPECT_THAT(ids({.sets = {"tp=4", "fp8=current"}}),
              ElementsAre("m/tp=4,dp=1,fp8=current", "m/tp=4,dp=2,fp8=current"));
  EXPECT_THAT(error({.sets = {"tp=3"}}), HasSubstr("no valid case is left: 4 heads"));
}

TEST_F(Selecting, FiltersAndTiersSpanFilesWithDifferentKeys) {
  project.case_file("matrix: {tp: [1, 2]}");
  project.write("cases/deep/other.yaml",
                "trainer: {command: x}\ntier: [L1, L2]\nmatrix: {cp: [1, 2]}");
  project.write("cases/manifest.yaml", "command: x");
  EXPECT_THAT(ids({.filters = {"tp == 2 or cp == 1"}}), ElementsAre("other/cp=1", "m/tp=2"));
  EXPECT_THAT(ids({.filters = {"ranks == 2", "device == cpu"}, .tiers = {"l2"}}),
              ElementsAre("other/cp=2"));
  EXPECT_THAT(error({.filters = {"pp == 2"}}), HasSubstr("unknown key `pp`"));
  project.write("cases/deep/m.yaml", "trainer: toy\ntier: L0");
  EXPECT_THAT(error(), HasSubstr("would clash"));
}

TEST_F(Selecting, ACoverRespectsPresetsPhasesAndExclusions) {
  const std::string matrix =
      "matrix: {p: {small: {heads: 2}, big: {heads: 12}}, tp: [1, 2, 3], sp: [off, on], "
      "resume_tp: [0, 1, 4], dp: [1, 2]}\nexclude: ranks > 4\n";
  const auto pairs = [&] {
    std::set<std::string> found;
    for (const std::string& id : ids()) {
      const Strings parts = split(id.substr(2), ',');
      for (const std::string& a : parts) {
        for (const std::string& b : parts) found.insert(join({a, b}, " "));
      }
    }
    return found;
  };
  project.case_file(matrix);
  const auto all_pairs = pairs();
  const size_t all_cases = ids().size();
  project.case_file(matrix + "cover: 2");
  EXPECT_EQ(pairs(), all_pairs);
  EXPECT_LT(ids().size(), all_cases);
  EXPECT_FALSE(all_pairs.contains("p=small resume_tp=4"));
}

TEST_F(Selecting, AVastMatrixIsRefusedAtOnce) {
  std::string text = "trainer: {command: x}\ntier: L0\nmatrix:\n";
  for (int axis = 0; axis < 100; ++axis) text += "  a" + std::to_string(axis) + ": [1, 2, 3]\n";
  project.write("cases/vast.yaml", text);
  EXPECT_THAT(error(), HasSubstr("add `cover: 2`"));
  project.write("cases/vast.yaml", text + "cover: 6");
  EXPECT_THAT(error(), HasSubstr("lower `cover`"));
}

TEST_F(Selecting, ShardsPartitionTheCasesAndBalancePastDurations) {
  project.case_file("matrix: {dp: [1, 2, 3, 4, 5]}");
  const std::vector<Case> cases = select({}).cases;
  const Durations past{
      {"m/dp=1", 40}, {"m/dp=2", 10}, {"m/dp=3", 10}, {"m/dp=4", 10}, {"m/dp=5", 10}};
  EXPECT_EQ(take_shard(cases, {1, 2}, past).at(0).id, "m/dp=1");
  EXPECT_EQ(take_shard(cases, {1, 2}, past).size(), 1);
  EXPECT_EQ(take_shard(cases, {2, 2}, past).size(), 4);
  EXPECT_NE(selection_digest(cases, past), selection_digest(cases, {}));
  EXPECT_THAT(refusal([] { ShardChoice::parse("0/2"); }), HasSubstr("I from 1 to N"));
}

}  // namespace
}  // namespace fp8check
