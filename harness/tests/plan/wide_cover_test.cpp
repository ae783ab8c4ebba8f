// Covering arrays under one rule that names every axis.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "harness/plan/expand.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

constexpr int kAxes = 30;

// `term` holds {} for an axis's name.
std::string over_all_axes(const std::string& term, const std::string& operation) {
  Strings terms;
  for (int i = 0; i < kAxes; ++i)
    terms.push_back(fmt::format(fmt::runtime(term), fmt::format("a{}", i)));
  return join(terms, operation);
}

ExpansionSummary cover(const std::string& values, const std::string& rule) {
  const Scratch project;
  const std::string text =
      fmt::format("trainer: {{command: x}}\ntier: L0\ncover: 2\nexclude: {}\nmatrix:\n{}", rule,
                  over_all_axes("  {}: " + values, "\n"));
  std::vector<Case> cases;
  return expand(load_case_file(project.write("wide.yaml", text), {}), {}, cases);
}

constexpr int64_t kPairs = kAxes * (kAxes - 1) / 2;

}  // namespace

TEST(WideCover, ABoundOnASumLeavesExactlyThePairsThatFitIt) {
  const ExpansionSummary one_on = cover("[0, 1]", over_all_axes("{}", " + ") + " > 1");
  EXPECT_EQ(one_on.impossible, kPairs);
  EXPECT_EQ(one_on.covered, 3 * kPairs);
  EXPECT_EQ(cover("[0, 1]", over_all_axes("{}", " + ") + " < 29").covered, 3 * kPairs);
  EXPECT_EQ(cover("[0, 1]", over_all_axes("{}", " + ") + " != 1").covered, 3 * kPairs);
}

TEST(WideCover, SoDoProductsAndConditionsOnWords) {
  EXPECT_EQ(cover("[1, 2]", over_all_axes("{}", " * ") + " > 2").covered, 3 * kPairs);
  EXPECT_EQ(cover("[slow, fast]", over_all_axes("({} == fast)", " + ") + " >= 2").covered,
            3 * kPairs);
  EXPECT_EQ(cover("[off, on]", over_all_axes("{}", " or ")).covered, kPairs);
}

TEST(WideCover, ARuleThatBoundsCannotJudgeIsRefusedAtItsLine) {
  EXPECT_THAT(refusal([] { cover("[0, 2]", "(" + over_all_axes("{}", " + ") + ") % 2 == 0"); }),
              testing::HasSubstr("wide.yaml:4:10: this rule ties too many axes"));
}

}  // namespace fp8check
