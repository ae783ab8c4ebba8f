#include "harness/base/text.h"

#include <gmock/gmock.h>

namespace fp8check {

TEST(Text, PrintableDropsEscapesAndMendsBadUtf8) {
  EXPECT_EQ(printable("\x1b[31mred\x1b[0m\a\r\n\tcafé"), "red\n\tcafé");
  EXPECT_EQ(printable("a\x1b]0;title\ab\x1b"), "ab");
  EXPECT_EQ(printable("\xff\xc3"), "\uFFFD\uFFFD");
  EXPECT_EQ(printable("\xc2\x9b"), "\uFFFD\uFFFD");  // CSI as one character
}

TEST(Text, ShellQuotingLeavesIdsAlone) {
  EXPECT_EQ(shell_quote("smoke/tp=2,overlap=grad+tp"), "smoke/tp=2,overlap=grad+tp");
  EXPECT_EQ(shell_line({"", "a b", "it's", "$(x)"}), R"sh('' 'a b' 'it'\''s' '$(x)')sh");
}

TEST(Text, NumbersAreWholeOrNothing) {
  EXPECT_EQ(parse_integer("+12"), 12);
  EXPECT_EQ(parse_integer("12x"), std::nullopt);
  EXPECT_EQ(parse_integer("99999999999999999999"), std::nullopt);
  EXPECT_EQ(parse_real("1e-3"), 0.001);
  EXPECT_EQ(with_commas(-123456), "-123,456");
  EXPECT_EQ(counted(1, "case") + counted(1000, "case"), "1 case1,000 cases");
}

TEST(Text, SuggestsOnlyWhatIsClose) {
  EXPECT_EQ(suggest("matirx", {"matrix", "tier"}), "did you mean `matrix`?");
  EXPECT_EQ(nearest("tpp", {"pp", "tp", "vpp"}), "tp");
  EXPECT_EQ(nearest("tpp", {"top_p", "pp"}), "pp");
  EXPECT_EQ(suggest("zzz", {"matrix", "tier"}), "use one of: matrix, tier");
}

TEST(Text, FileNamesStayShortAndDistinct) {
  const std::string long_id(300, 'a');
  EXPECT_LT(file_name_for(long_id).size(), 120);
  EXPECT_NE(file_name_for(long_id + "1"), file_name_for(long_id + "2"));
  EXPECT_THAT(file_name_for("../a/b=1"), testing::StartsWith("---a-b_1-"));
}

}  // namespace fp8check
