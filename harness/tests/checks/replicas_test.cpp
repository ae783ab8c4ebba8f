#include <cmath>

#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

double one_ulp_up(double value) {
  return std::nextafter(value, INFINITY);
}

TEST(Replicas, OneBitIsFoundAndTheOddRankBlamed) {
  for (int odd = 0; odd < 4; ++odd) {
    ToyRun run(4);
    edit<double>(run.tensor(odd, 2, kNormWeight, "master"), 5, one_ulp_up);
    EXPECT_THAT(told(run.check("replicas")),
                testing::AllOf(StartsWith("step 2, final_norm.weight, rank " + std::to_string(odd) +
                                          ": 1 of 8 `master`"),
                               HasSubstr("first at [5]")));
  }
}

TEST(Replicas, AFlatFragmentIsComparedWhereItOverlaps) {
  ToyRun run(2);
  TestLine fragment = run.tensor(0, 1, kFirstWeight, "grad");
  fragment.json.update({{"size", {2, 8}}, {"flat_offset", 6}});
  fragment.arrays["data"] = {
      "F64", {5}, fragment.arrays["data"].bytes.substr(6 * sizeof(double), 5 * sizeof(double))};
  run.lines.push_back(fragment);
  EXPECT_EQ(told(run.check("replicas")), "pass");
  edit<double>(run.lines.back(), 3, one_ulp_up);
  EXPECT_THAT(told(run.check("replicas")), HasSubstr("first at [1, 1]"));
}

TEST(Replicas, AGapIsNamed) {
  ToyRun run(2);
  run.drop({{"name", kFirstWeight}, {"role", "grad"}}, 1);
  EXPECT_THAT(told(run.check("replicas")),
              StartsWith("step 1, layers.2.fc.weight: no rank sent the element [2, 0]"));
}

TEST(Replicas, CopiesOfBytesNeedTheSameScale) {
  ToyRun run;
  run.lines.push_back(run.tensor(0, 3, kFirstWeight, "fp8"));
  edit<float>(
      run.lines.back(), 0, [](float inverse) { return 2 * inverse; }, "scale_inv");
  EXPECT_THAT(told(run.check("replicas")), HasSubstr("the scales of `fp8` differ"));
}

TEST(Replicas, RanksMustAgreeOnAMetric) {
  ToyRun run(2);
  run.line(1, {{"type", "step"}, {"step", 3}}).json["metrics"]["grad_norm"] = 1.5;
  EXPECT_THAT(told(run.check("replicas")),
              StartsWith("step 3, rank 1: grad_norm is 1.5 here, and 2"));
}

TEST(Replicas, MissingEvidenceFails) {
  ToyRun run(2);
  run.drop({{"step", 3}, {"name", kNormWeight}}, 1);
  EXPECT_THAT(told(run.check("replicas")),
              StartsWith("step 3, final_norm.weight, rank 1: `master` is missing"));
  run.drop({{"step", 2}, {"type", "tensor"}});
  EXPECT_THAT(told(run.check("replicas")), StartsWith("step 2, rank 0: no tensor was sent"));
  run.drop({{"type", "tensor"}});
  EXPECT_EQ(told(run.check("replicas")), "n/a");
  run.spec.required_checks = {"replicas"};
  EXPECT_EQ(told(run.check("replicas")),
            ": the manifest requires this check, but the trainer recorded no tensors");
}

TEST(Replicas, AWorkingCopyMustBeTheCurrentMaster) {
  ToyRun run;
  run.lines.push_back(run.tensor(0, 2, kNormWeight, "master"));
  run.lines.back().json["role"] = "param";
  EXPECT_EQ(told(run.check("replicas")), "pass");
  run.lines.back().arrays = run.tensor(0, 1, kNormWeight, "master").arrays;
  EXPECT_THAT(told(run.check("replicas")),
              HasSubstr("8 of 8 values that the forward pass used are not the master"));
}

}  // namespace
}  // namespace fp8check
