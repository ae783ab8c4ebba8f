#include "harness/diagnose/shrink.h"

#include <gmock/gmock.h>

#include "harness/plan/selection.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

constexpr std::string_view kShrinkCases = R"(
tier: L1
trainer:
  command: [trainer]
  keys:
    tp: {type: int, default: 1, min: 1}
    dp: {type: int, default: 1, min: 1}
    sp: {type: bool, default: off}
    tied: {type: bool, default: on}
    sharded: {type: bool, default: off}
    gather: {type: bool, default: off}
    recast: {type: bool, default: off}
    cache: {type: bool, default: on}
    fp8: {type: enum, values: [off, delayed, current, block], default: off}
    norm: {type: enum, values: [layer, rms], default: layer}
    overlap: {type: flags, values: [grad, param, tp], default: off}
    offload: {type: flags, values: [activations, optimizer], default: off}
    layers: {type: int, default: 4, min: 1, size: on}
    heads: {type: int, default: 4, min: 1, size: on}
    hidden: {type: int, default: 64, min: 8, size: on}
    micro_batch: {type: int, default: 1, min: 1, size: on}
    history: {type: int, default: 16, min: 1}
  baseline: [{set: {micro_batch: 1}}]
  invalid:
    - {when: gather and not sharded, reason: gather needs sharded}
    - {when: recast and fp8 == off, reason: recast needs fp8}
    - {when: sp and tp == 1, reason: sp needs tp}
    - {when: heads % tp != 0 or hidden % (8 * heads) != 0, reason: uneven}
config: {steps: 100, numerics: exact}
matrix:
  preset:
    plain: {}
    llama: {norm: rms, fp8: block, tied: off, micro_batch: 2}
    host: {offload: on}
  tp: [1, 2, 4]
  dp: [1, 2, 3]
  sp: [off, on]
  overlap: [off, on]
)";

// Shrinks the largest case, in a world where exactly the configurations that meet `fault` fail.
Shrinker shrunk(const std::string& fault, const std::string& unanswered = "false",
                size_t budget = 300) {
  const Scratch scratch;
  const Path folder = scratch.write("all.yaml", kShrinkCases).parent_path();
  const Selection selection{.targets = {folder / "all/preset=llama,tp=4,dp=3,sp=on,overlap=on"}};
  const auto oracle = [=](const std::vector<Case>& cases) {
    std::vector<Recurrence> answers;
    for (const Case& subject : cases) {
      EXPECT_FALSE(subject.invalid) << subject.id;
      const auto holds = [&](const std::string& text) {
        return Expression::parse(text, {}).holds({subject.config});
      };
      answers.push_back(holds(unanswered) ? Recurrence::kUnknown
                        : holds(fault)    ? Recurrence::kSame
                                          : Recurrence::kFree);
    }
    return answers;
  };
  Shrinker shrinker(select_cases(selection, {}, folder).cases.at(0), oracle, budget);
  shrinker.find_trigger();
  shrinker.reduce_sizes();
  return shrinker;
}

TEST(Shrink, ReducesOptionsRanksStepsAndSize) {
  const Shrinker shrinker = shrunk("sp and steps >= 37 and layers > 1");
  EXPECT_EQ(shrinker.smallest().id,
            "all/preset=plain,tp=2,dp=1,sp=on,overlap=off,heads=2,hidden=16,layers=2,steps=37");
  EXPECT_THAT(shrinker.trigger(), ElementsAre("tp > 1", "sp == on"));
}

TEST(Shrink, StatesTheTriggerOverValuesThatTheCaseDidNotHave) {
  EXPECT_THAT(shrunk("dp > 1 and fp8 != off and overlap has param").trigger(),
              UnorderedElementsAre("dp > 1", "fp8 != off", "overlap has param"));
  EXPECT_THAT(shrunk("dp == 3 and fp8 in [current, block]").trigger(),
              UnorderedElementsAre("dp == 3", "fp8 in [block, current]"));
  EXPECT_THAT(shrunk("dp > 1 and not offload has optimizer").trigger(),
              UnorderedElementsAre("dp > 1", "not offload has optimizer"));
  EXPECT_THAT(shrunk("overlap has grad and overlap has tp").smallest().config["overlap"],
              "grad+tp");
}

TEST(Shrink, NamesEachParallelAxisThatLeadsToTheFault) {
  EXPECT_THAT(shrunk("tp * dp > 1 and fp8 != off").trigger(),
              ElementsAre("(tp > 1 or dp > 1)", "fp8 != off"));
}

TEST(Shrink, NamesASwitchThatNoAxisVaries) {
  EXPECT_THAT(shrunk("dp > 1 and cache").trigger(), UnorderedElementsAre("dp > 1", "cache == on"));
}

TEST(Shrink, NamesASizeThatTheBaselineResets) {
  EXPECT_THAT(shrunk("dp > 1 and micro_batch > 1").trigger(),
              ElementsAre("dp > 1", "micro_batch > 1"));
}

TEST(Shrink, GrowsTheModelToTryALargerValue) {
  EXPECT_THAT(shrunk("tp == 4").trigger(), ElementsAre("tp == 4")) << "tp = 8 needs more heads";
  EXPECT_THAT(shrunk("tp >= 4").trigger(), ElementsAre("tp > 3"));
}

TEST(Shrink, TurnsOnWhatAnotherOptionNeeds) {
  EXPECT_THAT(shrunk("dp > 1 and not gather").trigger(), ElementsAre("dp > 1", "gather == off"));
  EXPECT_THAT(shrunk("dp > 1 and not sharded").trigger(), ElementsAre("dp > 1", "sharded == off"));
}

TEST(Shrink, BlamesNoValueThatOnlyTheSimplifiedCaseNeeds) {
  EXPECT_THAT(shrunk("dp > 1 and (fp8 == block or not tied)").trigger(), ElementsAre("dp > 1"));
  EXPECT_THAT(shrunk("sp and (cache or norm == rms)").trigger(), ElementsAre("tp > 1", "sp == on"));
}

TEST(Shrink, ListsASwitchThatIsOnlyOneOfTwoWaysToTheFault) {
  const Shrinker shrinker = shrunk("norm == rms or not tied");
  EXPECT_THAT(shrinker.trigger(), IsEmpty());
  EXPECT_THAT(shrinker.undecided(), ElementsAre("tied=off"));
  EXPECT_THAT(shrinker.terms_of_smallest(), ElementsAre("tied == off"));
  EXPECT_THAT(shrunk("sp and (cache or norm == rms)").undecided(), ElementsAre("cache=on"));
}

TEST(Shrink, HasNoTriggerForAFaultOfEveryCase) {
  const Shrinker shrinker = shrunk("true");
  EXPECT_THAT(shrinker.trigger(), IsEmpty());
  EXPECT_EQ(shrinker.smallest().ranks, 1);
  EXPECT_EQ(shrinker.smallest().config["history"], 16) << "an option at its default is no size";
}

TEST(Shrink, BlamesNoOptionWhoseRemovalGaveNoAnswer) {
  const Shrinker shrinker = shrunk("dp > 1", "norm == layer");
  EXPECT_THAT(shrinker.trigger(), ElementsAre("dp > 1"));
  EXPECT_THAT(shrinker.undecided(), ElementsAre("norm=rms"));
}

TEST(Shrink, FindsAnOptionThatAnotherInItsPackWouldHide) {
  for (const std::string other : {"gather", "fp8 == delayed", "offload != off", "history < 16"}) {
    EXPECT_THAT(shrunk("dp > 1 and (cache or " + other + ")").trigger(),
                ElementsAre("dp > 1", "cache == on"))
        << other;
  }
}

TEST(Shrink, VariesInTheOriginalWhatTheSmallestCaseHasNoRoomFor) {
  EXPECT_THAT(shrunk("dp > 1 and not recast").trigger(), ElementsAre("dp > 1", "recast == off"));
}

TEST(Shrink, NamesNoAxisThatFailsByAnotherFault) {
  const std::string two_faults = "tp > 1 and dp == 1 and not sp or dp > 1 and fp8 != off";
  EXPECT_THAT(shrunk(two_faults).trigger(), ElementsAre("dp > 1", "fp8 != off"));
}

TEST(Shrink, AsksTheOriginalWhereTheSmallestCaseGivesNoAnswer) {
  EXPECT_THAT(shrunk("dp > 1 and fp8 != off", "fp8 == off and tp == 1").trigger(),
              ElementsAre("dp > 1", "fp8 != off"));
}

TEST(Shrink, DoesNotClearALargerValueThatGaveNoAnswer) {
  EXPECT_THAT(shrunk("tp > 1", "tp > 2 and not sp").trigger(), ElementsAre("tp > 1"));
}

TEST(Shrink, KeepsToItsBudget) {
  const Shrinker shrinker = shrunk("sp", "false", 3);
  EXPECT_EQ(shrinker.experiments(), 3U);
  EXPECT_TRUE(shrinker.ran_out());
  EXPECT_EQ(shrinker.smallest().config["sp"], true);
}

}  // namespace
}  // namespace fp8check
