#include "harness/cases/expression.h"

#include <gmock/gmock.h>

#include "harness/cases/text_template.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::HasSubstr;

class Expressions : public testing::Test {
 protected:
  Json value(const std::string& text) const {
    const Expression expression = Expression::parse(text, {"here"});
    expression.check(keys);
    return expression.evaluate({config, nullptr, &keys});
  }
  std::string error(const std::string& text) const {
    return refusal([&] { value(text); });
  }
  std::string render(const std::string& text) const {
    return Template::parse(scalar_node(text, {})).render({{config}, maps, &environment});
  }

  Node declarations = parse_yaml(R"(
tp: {type: int}
heads: {type: int}
lr: {type: float}
sp: {type: bool}
norm: {type: enum, values: [layer, rms]}
recompute: {type: enum, values: [off, norm, full]}
fp8: {type: enum, values: [off, delayed, delayed-max]}
overlap: {type: flags, values: [grad, tp, p2p]}
)",
                                 "keys");
  KeyTable keys = KeyTable::declared_by(&declarations);
  Config config = {
      {"tp", 2},       {"heads", 5},          {"lr", 0.001},          {"sp", false},
      {"norm", "rms"}, {"recompute", "norm"}, {"fp8", "delayed-max"}, {"overlap", "grad+tp"}};
  ValueMaps maps = read_value_maps(nullptr);
  Environment environment{.variables = {{"DATA", "/data"}}};
};

TEST_F(Expressions, HoldAsWritten) {
  for (const char* text :
       {"tp > 1 and fp8 != off", "heads % tp == 1", "not sp", "sp == off", "sp == False", "fp8",
        "1 < tp", "tp >= 2 or 1 / 0", "not tp == 1 and not not tp", "lr == 1e-3", "tp in [1, 2,]",
        "fp8 not in [off, delayed]", "fp8 == delayed-max", "'delayed-max' == fp8", "fp8 != false",
        "overlap has tp", "overlap == tp+grad", "overlap != tp", "recompute == norm"}) {
    EXPECT_TRUE(Expression::parse(text, {}).holds({config, nullptr, &keys})) << text;
    EXPECT_EQ(value(std::string("not (") + text + ")"), false) << text;
  }
}

TEST_F(Expressions, ComputeAsPythonDoes) {
  EXPECT_EQ(value("1 + tp * heads - 4 - 1"), 6);
  EXPECT_EQ(value("-heads // tp"), -3);
  EXPECT_EQ(value("-heads % tp"), 1);
  EXPECT_EQ(value("heads / tp"), 2.5);
  EXPECT_EQ(value("max(1, min(tp, heads))"), 2);
  EXPECT_EQ(value("if(sp, E4M3, E5M2)"), "E5M2");
}

TEST_F(Expressions, OnHasEveryFlagAndOffNone) {
  EXPECT_EQ(value("overlap has p2p"), false);
  config["overlap"] = "on";
  EXPECT_EQ(value("overlap has p2p"), true);
  config["overlap"] = "off";
  EXPECT_EQ(value("overlap has grad"), false);
}

TEST_F(Expressions, MistakesAreFoundAlsoWhereEvaluationWouldSkipThem) {
  EXPECT_THAT(error("tp > 1 or tpp > 1"), HasSubstr("did you mean `tp`?"));
  EXPECT_THAT(error("fp8 == delayd"), HasSubstr("did you mean `delayed`?"));
  EXPECT_THAT(error("fp88 != off"), HasSubstr("unknown key `fp88`"));
  EXPECT_THAT(error("tp == two"), HasSubstr("unknown key `two`"));
  EXPECT_THAT(error("overlap has grads"), HasSubstr("`overlap` is never `grads`"));
  EXPECT_THAT(error("tp = 2"), HasSubstr("compare with `==`"));
  EXPECT_THAT(error("tp > 1 && sp"), HasSubstr("write `and` or `or`"));
  EXPECT_THAT(error("(tp > 1"), HasSubstr("add `)`"));
  EXPECT_THAT(error("1 < tp < 3"), HasSubstr("unexpected `< 3`"));
  EXPECT_THAT(error("heads % (tp - 2)"), HasSubstr("division by zero"));
  EXPECT_THAT(error("fp8 > 1"), HasSubstr("is no number"));
  EXPECT_THAT(error(std::string(10000, '(')), HasSubstr("nests deeper"));
  EXPECT_THAT(error("1" + join(Strings(5000, "+1"), "")), HasSubstr("operators"));
}

TEST_F(Expressions, ALenientScopeTakesAMissingKeyAsEqualToNothing) {
  const Scope scope{config, nullptr, &keys, true};
  EXPECT_FALSE(Expression::parse("cp == 1 or cp > 0 or cp has x or cp", {}).holds(scope));
  EXPECT_TRUE(Expression::parse("cp == 1 or tp == 2", {}).holds(scope));
}

TEST_F(Expressions, TemplatesFillPlaceholdersAndLeaveOtherBraces) {
  EXPECT_EQ(render("--n={heads // tp},{lr},{sp|True_False},{env.DATA}/x"),
            "--n=2,0.001,False,/data/x");
  EXPECT_EQ(render("${HOME} {{tp}} {'a': {'b': 1}} x{2} {"), "${HOME} {tp} {'a': {'b': 1}} x{2} {");
  EXPECT_THAT(refusal([&] { render("{sp}"); }), HasSubstr("state the spelling"));
  EXPECT_THAT(refusal([&] { render("{head}"); }), HasSubstr("did you mean `{heads}`?"));
  EXPECT_THAT(refusal([&] { render("{tp|on_off}"); }), HasSubstr("no entry for `2`"));
  EXPECT_EQ(render("{512 // tp} {1..3} {}"), "256 {1..3} {}");
  EXPECT_THROW(render("{env.MISSING}"), MissingVariable);
}

}  // namespace
}  // namespace fp8check
