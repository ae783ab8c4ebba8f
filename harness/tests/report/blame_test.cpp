#include "harness/report/blame.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "harness/report/blame/proofs.h"
#include "harness/report/overview.h"
#include "harness/tests/report/made_results.h"

namespace fp8check {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

Strings conditions(const Results& results) {
  Strings found;
  for (const Group& group : blame(results)) found.push_back(group.when);
  return found;
}

Results passing_wide() {
  return passing_matrix({{"tp", {1, 2, 4}},
                         {"dp", {1, 2, 3}},
                         {"fp8", {"off", "delayed", "current", "block", "mxfp8"}},
                         {"overlap", {"off", "grad", "tp", "grad+tp", "on"}},
                         {"sp", {false, true}}});
}

// Rows drawn at random from `axes` axes of three values each, as sparse as a covering array.
Results passing_sparse(size_t rows, int axes, std::mt19937& random) {
  Results results = passing_matrix({});
  results.cases.resize(rows, CaseResult(results.cases[0]));
  for (CaseResult& result : results.cases) {
    for (int axis = 0; axis < axes; ++axis) {
      result.axes.push_back("k" + std::to_string(axis));
      result.config[result.axes.back()] = random() % 3;
    }
  }
  return results;
}

TEST(Blame, NamesTheConditionThatWasPlanted) {
  for (const char* when :
       {"tp == 2", "tp > 1", "dp < 3 and sp == on", "tp > 1 and fp8 != off",
        "dp == 3 and overlap has grad", "fp8 in [block, mxfp8]", "overlap == 'tp'",
        "tp == 4 and dp > 1 and fp8 == delayed and overlap == 'grad+tp' and sp == off"}) {
    Results results = passing_wide();
    fail_where(results, when);
    const std::vector<Group> groups = blame(results);
    ASSERT_EQ(groups.size(), 1U) << when;
    EXPECT_EQ(groups[0].when, when);
    EXPECT_EQ(groups[0].cases, cases_where(results, when));
    EXPECT_EQ(groups[0].passing, 0U);
    EXPECT_EQ(groups[0].other_passing, results.count(Outcome::kPass));
    EXPECT_THAT(groups[0].alternatives, IsEmpty()) << when;
  }
}

TEST(Blame, TwoFaultsGiveTwoGroupsWithExamplesOfTheirOwn) {
  Results results = passing_wide();
  fail_where(results, "tp > 1 and sp");
  fail_where(results, "dp > 1 and fp8 == block");
  const std::vector<Group> groups = blame(results);
  ASSERT_THAT(conditions(results), ElementsAre("tp > 1 and sp == on", "dp > 1 and fp8 == block"));
  EXPECT_NE(results.cases[groups[0].example].config["fp8"], "block");
  EXPECT_EQ(groups[1].cases, cases_where(results, groups[1].when));
}

TEST(Blame, JoinsTwoWaysIntoOneFaultOnlyIfTheyStartInTheSameTensor) {
  const auto with_second_in = [](const std::string& tensor) {
    Results results = passing_wide();
    fail_where(results, "sp and tp > 1",
               {.check = "replicas", .step = 1, .tensor = "layers.0.fc1"});
    fail_where(results, "sp and dp == 3", {.check = "replicas", .step = 3, .tensor = tensor});
    return conditions(results);
  };
  EXPECT_THAT(with_second_in("layers.2.fc1"), ElementsAre("sp == on and (tp > 1 or dp == 3)"));
  EXPECT_THAT(with_second_in("layers.0.fc2"),
              ElementsAre("tp > 1 and sp == on", "dp == 3 and sp == on"));
}

TEST(Blame, FindsTwoFaultsInSparseCovers) {
  std::mt19937 random(1);
  for (int finished = 0; finished < 5; ++finished) {
    Results results = passing_sparse(300, 20, random);
    fail_where(results, "k1 > 0 and k7 == 2");
    fail_where(results, "k3 == 1 and k4 > 0 and k15 == 0");
    EXPECT_THAT(conditions(results),
                ElementsAre("k1 > 0 and k7 == 2", "k3 == 1 and k4 > 0 and k15 == 0"));
  }
}

TEST(Blame, HandlesTenThousandResults) {
  std::mt19937 random(2);
  Results results = passing_sparse(10'000, 12, random);
  fail_where(results, "k2 == 0 and k5 == 1 and k9 > 0 and k11 == 2");
  EXPECT_THAT(conditions(results), ElementsAre("k2 == 0 and k5 == 1 and k9 > 0 and k11 == 2"));
}

TEST(Blame, SaysWhenTheCasesLeaveItOpen) {
  Results results = passing_smoke();
  std::erase_if(results.cases,
                [](const CaseResult& each) { return each.config["tp"] != each.config["pp"]; });
  fail_where(results, "pp == 2");
  const Group group = blame(results).at(0);
  EXPECT_EQ(group.when, "tp == 2");
  EXPECT_THAT(group.alternatives, ElementsAre("pp == 2"));
}

TEST(Blame, LooksInsidePresets) {
  Results results = passing_matrix({{"preset", {"a", "b", "c", "d", "e"}}, {"tp", {1, 2}}});
  for (CaseResult& each : results.cases) {
    each.config["norm"] =
        each.config["preset"] == "b" || each.config["preset"] == "d" ? "rms" : "layer";
  }
  fail_where(results, "norm == rms and tp == 2");
  EXPECT_THAT(conditions(results), ElementsAre("tp == 2 and norm == rms"));
}

TEST(Blame, SpansFilesWithDifferentAxes) {
  Results results = passing_smoke();
  for (const CaseResult& each :
       passing_matrix({{"dp", {1, 2}}, {"gather", {false, true}}}, "gather").cases) {
    results.cases.push_back(each);
  }
  fail_where(results, "dp == 2 and gather");
  EXPECT_THAT(conditions(results), ElementsAre("dp == 2 and gather == on"));
}

TEST(Blame, NamesAFileAndNotAKeyThatMerelyComesWithIt) {
  Results results{.complete = true};
  for (const std::string stem : {"clean", "dropped"}) {
    for (CaseResult& each : passing_matrix({{"tp", {1, 2}}}, stem).cases) {
      each.config["note"] = stem;
      if (stem != "clean") fail_case(each, {.check = "replicas", .step = 1});
      results.cases.push_back(each);
    }
  }

  EXPECT_THAT(conditions(results), ElementsAre("file == dropped"));
  EXPECT_THAT(blame(results)[0].alternatives, ElementsAre("note == dropped"));
}

TEST(Blame, TakesLabelsAsAxes) {
  Results results = passing_smoke();
  for (CaseResult& each : results.cases) each.labels["te"] = "2.1";
  Results newer = passing_smoke();
  fail_where(newer, "fp8 == delayed");
  for (CaseResult& each : newer.cases) {
    each.labels["te"] = "2.10";
    results.cases.push_back(each);
  }
  EXPECT_THAT(conditions(results), ElementsAre("fp8 == delayed and te == '2.10'"));
}

TEST(Blame, GroupsCrashesBySignature) {
  Results results = passing_smoke();
  fail_where(results, "tp == 2 and pp == 1",
             {.check = "completed", .signature = "KeyError at a.py:3"});
  fail_where(results, "tp == 2 and pp == 2", {.check = "completed", .signature = "SIGSEGV"});
  const std::vector<Group> groups = blame(results);
  ASSERT_EQ(groups.size(), 2U);
  EXPECT_THAT((Strings{groups[0].signature, groups[1].signature}),
              UnorderedElementsAre("KeyError at a.py:3", "SIGSEGV"));
  for (const Group& group : groups) EXPECT_EQ(group.cases, cases_where(results, group.when));
}

TEST(Blame, TakesAFewCrashesWithinAConditionForTheSameFault) {
  Results results = passing_wide();
  fail_where(results, "tp > 1 and sp");
  fail_where(results, "tp == 4 and sp and dp == 3", {.check = "completed", .signature = "SIGSEGV"});
  const std::vector<Group> groups = blame(results);
  ASSERT_THAT(conditions(results), ElementsAre("tp > 1 and sp == on"));
  EXPECT_THAT(other_symptoms(overview_of(results, {}), groups[0]),
              ElementsAre(testing::EndsWith("first in completed: SIGSEGV")));
}

TEST(Blame, JoinsTheSameOptionAfterAResume) {
  Results results = passing_matrix({{"pp", {1, 2}}, {"resume_pp", {0, 2}}, {"dp", {1, 2}}});
  for (const size_t index : cases_where(results, "resume_pp > 0"))
    results.cases[index].phases = {{"save"}, {"resume"}};
  fail_where(results, "resume_pp == 2", {"baseline", 3, "head.weight", "grad"});
  fail_where(results, "pp == 2", {"baseline", 1, "norm.bias", "grad"});
  EXPECT_THAT(conditions(results), ElementsAre("resume_pp == 2 or pp == 2"));
}

TEST(Blame, KeepsApartOptionsWhoseNamesEndAlike) {
  Results results = passing_matrix({{"bias", {false, true}}, {"expert_bias", {false, true}}});
  fail_where(results, "expert_bias", {"baseline", 3, "router.weight", "grad"});
  fail_where(results, "bias", {"baseline", 1, "norm.bias", "grad"});
  EXPECT_THAT(conditions(results),
              testing::UnorderedElementsAre("bias == on", "expert_bias == on"));
}

TEST(Blame, ListsNoExceptionThatChanceCouldExplain) {
  std::vector<Json> presets;
  presets.reserve(20);
  for (int i = 0; i < 20; ++i) presets.emplace_back("p" + std::to_string(i));
  Results results = passing_matrix({{"preset", presets}, {"tp", {1, 2}}});
  fail_where(results, "tp == 2 and preset != p7");
  ASSERT_THAT(conditions(results), ElementsAre("tp == 2"));
  EXPECT_EQ(blame(results)[0].passing, 1U);
}

TEST(Blame, AMissingGoldenHidesNoFault) {
  Results results = passing_smoke();
  fail_where(results, "true", {.check = "golden", .message = "there is no golden"});
  fail_where(results, "dp == 2");
  EXPECT_THAT(conditions(results), Contains("dp == 2"));
}

TEST(Blame, MissingGoldensAreOneCause) {
  Results results = passing_smoke();
  fail_where(results, "fp8 == delayed or tp == 2 and dp == 2", {.check = "golden"});
  EXPECT_THAT(conditions(results), ElementsAre("true"));
}

TEST(Blame, LeavesOutCasesWhoseBaselineFailed) {
  Results results = passing_smoke();
  fail_where(results, "fp8 == current", {.check = "baseline", .message = "its baseline failed"});
  for (const size_t i : cases_where(results, "fp8 == current"))
    results.cases[i].verdict.blocked_by = "base";
  EXPECT_THAT(blame(results), IsEmpty());
}

TEST(Blame, CountsTheExceptionsOfAFaultThatSparesAFewCases) {
  Results results = passing_wide();
  const std::vector<size_t> hit = cases_where(results, "tp == 4 and sp");
  for (size_t i = 0; i < hit.size(); ++i) {
    if (i % 31 != 7) fail_case(results.cases[hit[i]], {.check = "replicas", .step = 2});
  }
  ASSERT_THAT(conditions(results), ElementsAre("tp == 4 and sp == on"));
  EXPECT_EQ(blame(results)[0].passing, 3U);
}

TEST(Blame, InventsNoConditionForFailuresAtRandom) {
  std::mt19937 random(3);
  Results results = passing_sparse(600, 8, random);
  for (CaseResult& each : results.cases) {
    if (random() % 4 == 0) fail_case(each, {.check = "baseline", .step = 1});
  }
  ASSERT_THAT(conditions(results), ElementsAre("true"));
  EXPECT_EQ(blame(results)[0].cases.size(), results.count(Outcome::kFail));
}

// The loss of each such case is `ratio` times the baseline's at step 1.
void fail_in_loss(Results& results, const std::string& when, double ratio) {
  fail_where(results, when, {.check = "baseline", .step = 1, .role = "loss"});
  for (const size_t i : cases_where(results, when)) {
    results.cases[i].verdict.evidence["curves"]["loss"] = {
        {"steps", {1}}, {"run", {4 * ratio}}, {"baseline", {4}}};
  }
}

// One case for each kind of parallelism, on two ranks.
Results passing_one_at_a_time(const Strings& keys) {
  TestAxes axes;
  for (const std::string& key : keys) axes.push_back({key, {1, 2}});
  Results results = passing_matrix(axes);
  for (CaseResult& each : results.cases) {
    for (const std::string& key : keys) each.ranks *= each.config[key].get<int>();
  }
  std::erase_if(results.cases, [](const CaseResult& each) { return each.ranks != 2; });
  return results;
}

TEST(Blame, KeepsApartFailuresThatShowDifferently) {
  Results results = passing_one_at_a_time({"tp", "pp", "dp"});
  fail_in_loss(results, "pp == 2", 128);
  Results by_size = results;
  fail_where(results, "tp == 2", {"baseline", 2, "layers.0.wq.weight", "master"});
  EXPECT_THAT(conditions(results), UnorderedElementsAre("pp == 2", "tp == 2"));
  fail_in_loss(by_size, "tp == 2", 1 + 1e-6);
  EXPECT_THAT(conditions(by_size), UnorderedElementsAre("pp == 2", "tp == 2"));
}

TEST(Blame, KeepsThemApartWhereEveryCaseFails) {
  Results results = passing_smoke();
  fail_in_loss(results, "pp == 2", 128);
  fail_where(results, "pp == 1", {"baseline", 2, "layers.0.wq.weight", "master"});
  EXPECT_THAT(conditions(results), UnorderedElementsAre("pp == 2", "pp == 1"));
}

TEST(Blame, JoinsSymptomsThatOneConditionExplains) {
  Results results = passing_wide();
  fail_where(results, "tp > 1 and sp and fp8 == off", {"baseline", 1, "norm.weight", "grad"});
  fail_where(results, "tp > 1 and sp and fp8 != off and dp > 1", {"replicas", 1, "fc1", "grad"});
  fail_where(results, "tp > 1 and sp and fp8 != off and dp == 1", {"baseline", 2, "", "loss"});
  EXPECT_THAT(conditions(results), ElementsAre("tp > 1 and sp == on"));
}

TEST(Blame, PrefersWhatWasTurnedOnToWhatWasLeftOff) {
  Results results = passing_one_at_a_time({"ep", "cp"});
  fail_where(results, "cp == 2", {.check = "completed", .signature = "SIGSEGV"});
  EXPECT_THAT(conditions(results), ElementsAre("cp == 2"));
  EXPECT_THAT(blame(results)[0].alternatives, ElementsAre("ep == 1"));
}

TEST(Blame, LearnsFromNeighboursWithoutCountingThem) {
  Results results = passing_smoke();
  std::erase_if(results.cases,
                [](const CaseResult& each) { return each.config["tp"] != each.config["pp"]; });
  fail_where(results, "pp == 2");
  CaseResult& example = results.cases[blame(results).at(0).example];
  CaseResult neighbour = example;
  neighbour.config["tp"] = 1;
  add_neighbour(example, neighbour, true);
  const Group group = blame(results).at(0);
  EXPECT_EQ(group.when, "pp == 2");
  EXPECT_THAT(group.alternatives, IsEmpty());
  EXPECT_EQ(group.cases, cases_where(results, "pp == 2"));
  EXPECT_EQ(group.neighbours, 1U);
}

TEST(Blame, TakesAProofBeforeWhatTheCasesSuggestAndInfersTheRest) {
  Results results = passing_wide();
  fail_where(results, "tp > 1 and sp or fp8 == block and dp == 3");
  const std::vector<size_t> proved = cases_where(results, "tp > 1 and sp");
  add_proof(results.cases[proved[0]], {"sp and tp >= 2", {"small"}, 7});
  add_proof(results.cases[proved[1]], {"tp > 1 and sp", {"of another shard"}, 9});
  EXPECT_THAT(conditions(results), ElementsAre("sp and tp >= 2", "dp == 3 and fp8 == block"));
  const Group group = blame(results)[0];
  EXPECT_EQ(group.cases, proved);
  EXPECT_THAT(group.smallest, ElementsAre("small"));
  EXPECT_EQ(group.neighbours, 7U);
}

TEST(Blame, InfersTheConditionWhereAProofCannotBeRead) {
  Results results = passing_wide();
  fail_where(results, "tp > 1");
  const std::vector<size_t> failing = cases_where(results, "tp > 1");
  add_proof(results.cases[failing[0]], {"tp >", {"small"}, 7});
  results.cases[failing[1]].verdict.evidence["proof"] = 3;
  EXPECT_THAT(conditions(results), ElementsAre("tp > 1"));
}

TEST(Blame, HasNoConditionWhereEverythingFails) {
  Results results = passing_smoke();
  fail_where(results, "true");
  EXPECT_THAT(conditions(results), ElementsAre("true"));
  EXPECT_EQ(cases_where(results, "true").size(), 48U);
}

}  // namespace
}  // namespace fp8check
