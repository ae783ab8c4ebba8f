#include <gmock/gmock.h>

#include "harness/plan/expand.h"
#include "harness/plan/resolve.h"
#include "harness/tests/support/toy_project.h"

namespace fp8check {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// `fields` begin on line 5.
std::shared_ptr<const CaseFile> load_expectations(const std::string& fields) {
  const Scratch scratch;
  const std::string head =
      "tier: L0\nconfig: {margin: 200, lr: 0.5, big: on}\ntrainer:\n  command: x\n";
  return load_case_file(scratch.write("a.yaml", head + fields), {});
}

std::string refusal_at_load(const std::string& fields) {
  return refusal([&] { load_expectations(fields); });
}

RunSpec resolved_expectations(const std::string& fields) {
  const auto file = load_expectations(fields);
  return resolve_run({.file = file, .config = file->config}, {.context = Config::object()}, {});
}

TEST(Expectations, AreRefusedAtTheirOwnPlaceWhenTheFileIsLoaded) {
  EXPECT_THAT(
      refusal_at_load(
          "  recipe:\n    - {scaling: none}\n    - {when: lr > 7, scaling: delayd, tile: [1]}\n"
          "  optimizer: {lr: '{lr}', beta1: 1, epss: '{lr}'}\n"
          "  tolerance: [{when: lr > 7, loss: -1}]\n"),
      AllOf(HasSubstr("a.yaml:7:31: `scaling` cannot be `delayd`"),
            HasSubstr("did you mean `delayed`"),
            HasSubstr("a.yaml:7:45: `tile` must be [rows, cols]"),
            HasSubstr("a.yaml:8:34: `beta1` of `optimizer` cannot be 1"),
            HasSubstr("a.yaml:8:37: unknown key `epss`"),
            HasSubstr("a.yaml:9:36: a tolerance cannot be -1")));
  EXPECT_THAT(refusal_at_load("  recipe: {pattern: 'a('}"), HasSubstr("a.yaml:5:21"));
}

TEST(Expectations, ATemplateIsRefusedAtItsOwnPlaceWhenTheCaseIsResolved) {
  const std::string fields = "  recipe:\n    - {scaling: delayed, margin: '{margin}'}\n";
  EXPECT_EQ(refusal_at_load(fields), "no error");
  EXPECT_THAT(refusal([&] { resolved_expectations(fields); }),
              HasSubstr("a.yaml:6:34: `margin` cannot be 200"));
}

TEST(Expectations, HoldWhatTheCasesConditionsAndTemplatesGive) {
  const RunSpec spec = resolved_expectations(
      "  recipe: [{when: not big, scaling: none}, {format: , scaling: Block, tile: [1, "
      "'{margin}'], power_of_two: '{big}'}]\n"
      "  optimizer: [{lr: '{lr}', clip: 1}, {when: big, clip: '2'}]\n"
      "  tolerance: {lm loss: 5 %, grad-norm: {atol: '{lr}'}, step_time: Ignore}\n");
  ASSERT_EQ(spec.recipe.size(), 1);
  EXPECT_EQ(spec.recipe[0].scaling, "block");
  EXPECT_EQ(spec.recipe[0].tile, (std::array<int64_t, 2>{1, 200}));
  EXPECT_EQ(spec.recipe[0].power_of_two, true);
  const StatedOptimizer optimizer = spec.optimizer.value_or(StatedOptimizer());
  EXPECT_EQ(optimizer.settings, (std::map<std::string, double>{{"lr", 0.5}}));
  EXPECT_EQ(optimizer.clip, 2);
  EXPECT_EQ(spec.tolerance.stated.at("loss").of_value, 0.05);
  EXPECT_EQ(spec.tolerance.stated.at("grad_norm").absolute, 0.5);
  EXPECT_TRUE(spec.tolerance.ignores("step time"));
  EXPECT_FALSE(resolved_expectations("  optimizer: {when: not big, lr: 1}").optimizer);
}

TEST(Expectations, ARelativeLimitThatCanTellNothingIsRefused) {
  EXPECT_THAT(
      refusal_at_load("  tolerance: {loss: 5}"),
      AllOf(HasSubstr("a.yaml:5:21"), HasSubstr("allows 500%"), HasSubstr("write `5%` or `0.05`")));
  for (const char* useless :
       {"0.5", "{loss: 50%}", "{grad: 1}", "{grad_norm: {rtol: 2}}", "{default: 0.9}"}) {
    EXPECT_THAT(refusal_at_load(std::string("  tolerance: ") + useless),
                HasSubstr("can tell nothing"))
        << useless;
  }
  EXPECT_EQ(refusal_at_load("  tolerance: {loss: 0.49, grad: 0.9, step_time: {atol: 5}}"),
            "no error");
  EXPECT_THAT(refusal([] { parse_tolerances(scalar_node("5", {"--rtol"})); }), HasSubstr("--rtol"));
}

}  // namespace
}  // namespace fp8check
