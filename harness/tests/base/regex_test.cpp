#include "harness/base/regex.h"

#include <gmock/gmock.h>

#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

std::string group_x(std::string_view pattern, std::string_view text) {
  const auto groups = Regex(pattern, {}).search(text);
  return !groups ? "no match" : groups->contains("x") ? std::string(groups->at("x")) : "no group";
}

TEST(Regex, MatchesAsPerlDoes) {
  for (const auto& [pattern, text, expected] : std::vector<std::array<std::string, 3>>{
           {R"(loss (?<x>\S+))", "step 1 loss 2.5e-3 lr", "2.5e-3"},
           {R"((?P<x>[-+.\de]+)$)", "a=1 b=-2.5e+3", "-2.5e+3"},
           {"(?<x>a.*b)", "a1b2b", "a1b2b"},
           {"(?<x>a.*?b)", "a1b2b", "a1b"},
           {"(?<x>a|ab|abc)c", "abc", "ab"},
           {"(?<x>(?:ab){2,3})", "abababab", "ababab"},
           {"(?<x>a{2}b{,1}c{1,})", "aaacc", "aacc"},
           {R"(\b(?<x>\w)oss)", "xloss boss", "b"},
           {"(?<x>[^]a-c]+)", "]abxyc", "xy"},
           {"(?<x>a)?b", "b", "no group"},
           {"^b", "ab", "no match"},
           {"(?<x>a{x})", "a{x}", "a{x}"},
           {"(?<x>(a*)*)b", "aab", "aa"}}) {
    EXPECT_EQ(group_x(pattern, text), expected) << pattern;
  }
}

TEST(Regex, EndsOnPatternsThatExplodeElsewhere) {
  const std::string line(60000, 'a');
  EXPECT_EQ(group_x("(a+)+(a|aa)*b", line), "no match");
  EXPECT_EQ(group_x("(?<x>(a|b)*)", line), line);
}

TEST(Regex, RefusesWhatItCannotDo) {
  for (const auto& [pattern, cause] :
       std::map<std::string, std::string>{{"(a", "has no `)`"},
                                          {"a)", "has no `(`"},
                                          {"[a", "ends too early"},
                                          {"*a", "nothing to repeat"},
                                          {"(?=a)", "look-around"},
                                          {R"((a)\1)", "escape"},
                                          {"[z-a]", "range"},
                                          {"(a{1000}){1000}", "too large"},
                                          {std::string(100000, '('), "too deeply"}}) {
    EXPECT_THAT(refusal([&text = pattern] { compile_regex(text, {}); }), testing::HasSubstr(cause));
  }
}

}  // namespace
}  // namespace fp8check
