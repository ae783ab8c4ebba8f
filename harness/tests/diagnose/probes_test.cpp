#include <gmock/gmock.h>

#include "harness/diagnose/doctor.h"
#include "harness/diagnose/experiment.h"
#include "harness/diagnose/pinpoint.h"

namespace fp8check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

CaseResult failing_with(const std::vector<Failure>& failures) {
  CaseResult result{.outcome = failures.empty() ? Outcome::kPass : Outcome::kFail};
  for (const Failure& failure : failures) {
    result.verdict.checks.push_back(
        {.check = failure.check, .status = Status::kFail, .failures = {failure}});
  }
  return result;
}

TEST(Recurrence, TellsTheSameFailureFromAnother) {
  const Failure replicas{.check = "replicas", .step = 2};
  const Failure crash{.check = "completed", .signature = "KeyError"};
  const auto of = [](const Failure& known, const std::vector<Failure>& now) {
    return recurrence_of(failing_with({known}), failing_with(now));
  };
  EXPECT_EQ(of(replicas, {{.check = "baseline", .step = 1}, replicas}), Recurrence::kSame);
  EXPECT_EQ(of(replicas, {}), Recurrence::kFree);
  EXPECT_EQ(of(replicas, {{.check = "baseline", .step = 1}}), Recurrence::kElsewhere);
  EXPECT_EQ(of(crash, {replicas}), Recurrence::kFree);
  EXPECT_EQ(of(replicas, {crash}), Recurrence::kUnknown);
  EXPECT_EQ(of(crash, {crash}), Recurrence::kSame);
  EXPECT_EQ(of(crash, {{.check = "completed", .signature = "SIGSEGV"}}), Recurrence::kUnknown);
  EXPECT_EQ(of({.check = "golden", .step = 1}, {{.check = "golden", .signature = "no golden"}}),
            Recurrence::kUnknown);
}

TEST(Recurrence, AnotherRuleOfOneCheckIsAnotherFailure) {
  const auto breaking = [](const std::string& role, const std::string& message) {
    return failing_with({{"quantization", 2, "w", role, {}, message}});
  };
  const CaseResult known = breaking("scale", "the scale is 3");
  EXPECT_EQ(strict_recurrence_of(known, breaking("scale", "no scale")), Recurrence::kSame);
  EXPECT_EQ(strict_recurrence_of(known, breaking("fp8", "the scale is 5")), Recurrence::kSame);
  EXPECT_EQ(strict_recurrence_of(known, breaking("fp8", "stale bytes")), Recurrence::kElsewhere);
}

TEST(Recurrence, ACheckThatHadPassedShowsAnotherFault) {
  const Failure baseline{.check = "baseline", .step = 1};
  const CaseResult now = failing_with({{.check = "replicas", .step = 1}, baseline});
  CaseResult known = failing_with({baseline});
  known.verdict.checks.push_back({.check = "replicas", .status = Status::kNotApplicable});
  EXPECT_EQ(strict_recurrence_of(known, now), Recurrence::kSame);
  known.verdict.checks.back().status = Status::kPass;
  EXPECT_EQ(strict_recurrence_of(known, now), Recurrence::kElsewhere);
}

TEST(Recurrence, APassSaysNothingOfAKeyThatItsBaselineKept) {
  CaseResult known = failing_with({{.check = "baseline", .step = 1}});
  known.config = {{"accum", 2}};
  known.compared_keys["baseline"] = {"accum"};
  CaseResult passed = failing_with({});
  passed.config = known.config;
  EXPECT_EQ(strict_recurrence_of(known, passed), Recurrence::kUnknown);
  passed.compared_keys["baseline"] = {};  // the trainer cannot tell the two apart
  EXPECT_EQ(strict_recurrence_of(known, passed), Recurrence::kFree);
  passed.keys_left_out["accum"] = "a scale covers a microbatch";
  EXPECT_EQ(strict_recurrence_of(known, passed), Recurrence::kUnknown);
  passed = failing_with({});
  passed.config = {{"accum", 1}};
  EXPECT_EQ(strict_recurrence_of(known, passed), Recurrence::kFree);
}

TEST(Pinpoint, CapturesTheGapBeforeTheFailure) {
  EXPECT_THAT(steps_to_capture({1, 2, 8}, 2), IsEmpty());
  EXPECT_THAT(steps_to_capture({1, 2, 8}, 3), ElementsAre(3));
  EXPECT_THAT(steps_to_capture({1, 2, 8}, 8), ElementsAre(3, 4, 5, 6, 7, 8));
  EXPECT_THAT(steps_to_capture({1, 2, 100}, 82), ElementsAre(12, 22, 32, 42, 52, 62, 72, 82));
}

TEST(Doctor, ReadsTheTableOfPeers) {
  const std::string head = " \t\x1b[4mGPU0\tGPU1\tGPU2\t\x1b[0m\n GPU0\tX\tOK\t";
  const std::string rest = "\t\n GPU1\tOK\tX\tOK\t\n GPU2\tOK\tOK\tX\t\n\nLegend:\n  X    = Self\n";
  EXPECT_EQ(peer_access(head + "OK" + rest).text, "between all GPUs");
  EXPECT_EQ(peer_access(head + "CNS" + rest).text, "not between 0-2");
  EXPECT_THAT(peer_access("not found").text, HasSubstr("unknown"));
}

TEST(Doctor, KnowsWhichGpusHaveFp8) {
  EXPECT_THAT(fp8_support(8.0), HasSubstr("no FP8"));
  EXPECT_THAT(fp8_support(9.0), HasSubstr("MXFP8 needs"));
  EXPECT_THAT(fp8_support(10.0), HasSubstr("and MXFP8 scales"));
}

}  // namespace
}  // namespace fp8check
