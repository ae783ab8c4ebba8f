#include "harness/cases/yaml.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::HasSubstr;

std::string as_json(const std::string& yaml) {
  return dump_json(parse_yaml(yaml, "f.yaml").to_json());
}
std::string yaml_error(const std::string& yaml) {
  return refusal([&] { parse_yaml(yaml, "f.yaml"); });
}

}  // namespace

TEST(Yaml, ScalarsFollowVersion12) {
  EXPECT_EQ(as_json("[off, no, TRUE, 1e-3, .01, 0x10, '2', ~, :4096:8, nan, 1.10.0]"),
            R"(["off","no",true,0.001,0.01,16,"2",null,":4096:8","nan","1.10.0"])");
}

TEST(Yaml, OwnKeysWinOverMergesAndEarlierMergesOverLater) {
  EXPECT_EQ(as_json("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}"),
            R"({"a":{"x":1,"y":1},"b":{"y":2,"z":2},"c":{"x":3,"y":1,"z":2}})");
}

TEST(Yaml, ADuplicateKeyNamesBothLines) {
  EXPECT_THAT(yaml_error("a: 1\nb: 2\na: 3"),
              HasSubstr("f.yaml:3:1: `a` is set twice; the first is on line 1"));
  EXPECT_EQ(parse_yaml("a: 1\na: 3", "f", DuplicateKeys::kLastWins).at("a").text, "3");
}

TEST(Yaml, TabsIndentUnlessMixedWithSpaces) {
  EXPECT_EQ(as_json("a:\n\tb:\n\t\t- c: 1\n\t\t  d: 2\n\te:\t3\n"),
            R"({"a":{"b":[{"c":1,"d":2}],"e":3}})");
  EXPECT_THAT(yaml_error("a:\n    b: 1\n\tc: 2\n"),
              HasSubstr("f.yaml:3:1: this line is indented with a tab"));
}

TEST(Yaml, InvisibleSpacesAreNamed) {
  for (const char* text :
       {"a: 1\nb:\u00A02", "a:\n\u00A0\u00A0b: 1", "a: 1\n\uFEFFb: 2", "a:\n  \u200Bc: 2"}) {
    EXPECT_THAT(yaml_error(text), testing::ContainsRegex("f.yaml:2:.*invisible space")) << text;
  }
}

TEST(Yaml, AnOpenQuoteDoesNotSwallowTheRest) {
  for (const char* text : {"é: \"x\nb: 1\n", "é: 'it''s\nb: 1\n", "é: &a \"x\\\"\nb: 1\n"}) {
    EXPECT_THAT(refusal([&] { parse_yaml(text, "f"); }),
                HasSubstr("f:1:5: this quote is never closed"))
        << text;
  }
  EXPECT_EQ(parse_yaml("a: ['', 'it''s', \"\\\\\", !!str 1]\nb: |\n  it's\n", "f").to_json(),
            Json({{"a", {"", "it's", "\\", "1"}}, {"b", "it's\n"}}));
}

TEST(Yaml, ANegationIsNotTakenForATag) {
  for (const char* text : {"a: ! sp", "a: !sp", "a: [!sp ]"}) {
    EXPECT_THAT(refusal([&] { parse_yaml(text, "f"); }), HasSubstr("for a tag")) << text;
  }
  EXPECT_EQ(parse_yaml("a: !include more.yaml", "f").at("a").scalar(), "more.yaml");
}

TEST(Yaml, RefusesWhatWouldNeverEnd) {
  std::string bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 20; ++i)
    bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(yaml_error(bomb), HasSubstr("expands past the limit"));
  EXPECT_THAT(yaml_error("a: &a [*a]"), HasSubstr("inside its own anchor"));
  EXPECT_THAT(yaml_error(std::string(5000, '[')), HasSubstr("nests deeper"));
  EXPECT_THAT(yaml_error(","), HasSubstr("not valid YAML"));
}

TEST(Yaml, ASecondDocumentIsNotIgnored) {
  EXPECT_THAT(yaml_error("a: 1\n---\nb: 2\n"), HasSubstr("f.yaml:3:1: a second YAML document"));
  EXPECT_EQ(as_json("---\na: 1\n---\n"), R"({"a":1})");
}

}  // namespace fp8check
