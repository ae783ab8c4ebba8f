#include <gmock/gmock.h>

#include "harness/report/findings.h"
#include "harness/tests/report/made_results.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::HasSubstr;

Path stored_sample() {
  return Path(FP8CHECK_SOURCE_DIR) / "harness/tests/report/samples/v1";
}

TEST(Results, OpensTheStoredSampleAndWritesItBackUnchanged) {
  const Results results = read_results(stored_sample());
  const CaseResult& failed = results.cases.at(3);
  EXPECT_EQ(failed.outcome, Outcome::kFail);
  EXPECT_EQ(place_of(leading_failure(failed)), "step 2, layers.1.fc1.weight, rank 1");
  const Scratch scratch;
  write_results(results, scratch.path());
  Json written = read_json(scratch.path() / "results.json");
  for (const char* added : {"files", "compared", "not_compared", "files_not_compared"})
    EXPECT_EQ(written.erase(added), 1) << added;
  EXPECT_EQ(written, read_json(stored_sample() / "results.json"));
}

TEST(Results, NeedOnlyTheDocumentedCore) {
  const Scratch scratch;
  const Results results = read_results(scratch.write("results.json",
                                                     "\xEF\xBB\xBF"
                                                     R"({"version": 1, "complete": true,
    "cases": [{"id": "a/tp=2", "config": {"tp": 2}, "outcome": "fail", "checks": {"completed": "pass", "replicas": "fail"},
               "failures": [{"check": "replicas", "step": 2, "tensor": "w", "rank": 1, "message": "differs"}]}]})"));
  EXPECT_EQ(case_summary(results.cases.at(0)), "replicas: step 2, w, rank 1: differs");
}

TEST(Results, RefuseWhatTheyCannotRead) {
  const Scratch scratch;
  const auto refused = [&](const std::string& text) {
    return refusal([&] { read_results(scratch.write("results.json", text)); });
  };
  const std::string start = R"({"version": 1, "complete": true, "cases": )";
  EXPECT_THAT(refused(R"({"version": 2})"), HasSubstr("upgrade fp8check"));
  EXPECT_THAT(refused(R"({"version": 1, "complete": true})"), HasSubstr("`cases` is missing"));
  EXPECT_THAT(refused(start + R"([{"id": "a", "outcome": "ok"}]})"),
              HasSubstr("cases[0]: `ok` is no outcome"));
  EXPECT_THAT(refused(start + R"([{"id": 3}]})"), HasSubstr("`id` has the wrong type"));
  EXPECT_THAT(refused(R"({"cases": [{"id": 3}], "version": 2})"), HasSubstr("upgrade fp8check"));
  for (const char* cases : {"[3]}", "[[{}]]}", R"({"a": {"id": "a", "outcome": "pass"}}})"}) {
    EXPECT_THAT(refused(start + cases), HasSubstr("no list of objects")) << cases;
  }
  EXPECT_THAT(refused(start + "["), HasSubstr("not valid JSON"));
  EXPECT_THAT(refusal([&] { read_results(scratch.path() / "absent"); }),
              HasSubstr("no results here"));
}

TEST(Results, HaveGroupsOnlyOnceTheRunEnds) {
  const Scratch scratch;
  Results results = passing_smoke();
  fail_where(results, "tp == 2");
  const auto groups = [&](bool complete) {
    results.complete = complete;
    write_results(results, scratch.path());
    return read_json(scratch.path() / "results.json")["groups"];
  };
  EXPECT_EQ(groups(false), Json::array());
  EXPECT_EQ(groups(true)[0]["when"], "tp == 2");
  EXPECT_EQ(groups(true)[0]["cases"].size(), 24U);
}

TEST(Results, LeadWithTheEarliestFailure) {
  CaseResult result = passing_smoke().cases[0];
  fail_case(result, {.check = "golden", .step = 1});
  fail_case(result, {.check = "replicas", .step = 2});
  EXPECT_EQ(leading_failure(result).check, "replicas");
  fail_case(result, {.check = "baseline", .step = 1});
  EXPECT_EQ(leading_failure(result).check, "baseline");
  fail_case(result, {.check = "completed", .step = 5});
  EXPECT_EQ(leading_failure(result).check, "completed");
}

TEST(ExitCode, IsZeroOnlyWithAPassAndNothingAmiss) {
  const auto code = [](const std::vector<Outcome>& outcomes, Results results = {.complete = true}) {
    for (const Outcome outcome : outcomes) results.cases.push_back({.outcome = outcome});
    return exit_code(results);
  };
  using enum Outcome;
  EXPECT_EQ(code({kPass, kXfail, kUnsupported}), 0);
  for (const Outcome bad : {kFail, kXpass, kNotRun}) EXPECT_EQ(code({kPass, bad}), 1);
  EXPECT_EQ(code({kPass, kUnsupported}, {.complete = true, .strict = true}), 1);
  EXPECT_EQ(code({kPass}, {.complete = false}), 1);
  EXPECT_EQ(code({kPass}, {.complete = true, .missing = {"shard 2 of 2"}}), 1);
  EXPECT_EQ(code({kPass, kFail}, {.interrupted = true}), 2);
  EXPECT_EQ(code({}), 5);
  EXPECT_EQ(code({kUnsupported, kXfail}), 5);
}

}  // namespace
}  // namespace fp8check
