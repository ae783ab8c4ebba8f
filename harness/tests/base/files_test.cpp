#include <gmock/gmock.h>

#include "harness/base/json.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {

using testing::HasSubstr;

TEST(Files, TextReadsTheSameHoweverItWasSaved) {
  const Scratch scratch;
  using namespace std::string_literals;
  for (const std::string& saved :
       {"é\nb\n"s, "\xEF\xBB\xBFé\r\nb\r\n"s, "é\rb\r"s, "\xFF\xFE\xE9\0\r\0\n\0b\0\n\0"s,
        "\xFE\xFF\0\xE9\0\n\0b\0\n"s}) {
    EXPECT_EQ(read_text(scratch.write("file", saved), 100), "é\nb\n");
  }
}

TEST(Files, RefusesWhatIsMissingOrEndless) {
  EXPECT_THAT(refusal([] { read_file("/no/such/file", 10); }), HasSubstr("No such file"));
  EXPECT_THAT(refusal([] { read_file("/dev/zero", 1000); }), HasSubstr("limit of 1,000 bytes"));
}

TEST(Files, AFailedWriteLeavesNothingBehind) {
  const Scratch scratch;
  scratch.write("folder/kept", "old");
  EXPECT_THROW(write_file(scratch.path() / "folder", "new"), std::system_error);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
  EXPECT_EQ(read_tail(scratch.path() / "folder/kept", 2), "ld");
}

TEST(Json, ErrorsShowTheLine) {
  const Scratch scratch;
  const Path path = scratch.write("a.json", "{\n \"a\": 1,\n \"b\": x\n}");
  EXPECT_THAT(refusal([&] { read_json(path); }),
              testing::AllOf(HasSubstr("a.json:3:7"), HasSubstr("3 |  \"b\": x")));
  EXPECT_THAT(refusal([] { parse_json(std::string(100000, '['), {}); }), HasSubstr("nests deeper"));
}

TEST(Json, AVersionIsAWholeNumberHoweverItIsWritten) {
  for (const Json& version : {Json(1), Json(1.0), Json("1")}) {
    EXPECT_NO_THROW(require_version({{"version", version}}, 1, "record", {}));
  }
  for (const Json& version : {Json(0), Json(1.5), Json("nan"), Json(true), Json()}) {
    EXPECT_THROW(require_version({{"version", version}}, 2, "record", {}), InputError);
  }
}

TEST(Json, ANewerVersionAsksForAnUpgrade) {
  EXPECT_EQ(refusal([] { require_version({{"version", 1}}, 1, "golden", {}); }), "no error");
  EXPECT_THAT(refusal([] {
                require_version({{"version", 2}}, 1, "golden", {});
              }),
              HasSubstr("upgrade"));
  EXPECT_THAT(refusal([] { require_version(Json::array(), 1, "golden", {}); }),
              HasSubstr("no `version`"));
}

}  // namespace fp8check
