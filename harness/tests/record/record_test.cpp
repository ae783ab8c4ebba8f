#include "harness/record/record.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <cmath>

#include "harness/record/safetensors.h"
#include "harness/record/tensor_line.h"
#include "harness/tests/support/record_files.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::HasSubstr;

constexpr const char* kStartLine = "{\"type\": \"start\", \"version\": 1}\n";

std::string damage_of(const Record& record) {
  return record.phases.at(0).ranks.at(0).damage;
}

Record record_of_text(const std::string& text) {
  const Scratch scratch;
  scratch.write("rank-0.jsonl", text);
  return read_record(scratch.path());
}

// One piece of four F32 elements, with these fields changed.
Record record_of_piece(const Json& changes, const Scratch& scratch = Scratch()) {
  Json line{{"type", "tensor"}, {"step", 1}, {"name", "w"}, {"role", "master"}, {"shape", {2, 2}}};
  line.update(changes);
  write_test_record(scratch.path() / "out",
                    {{0, {{"type", "start"}, {"version", 1}}},
                     {0,
                      line,
                      {{"data", test_array<float>("F32", {2, 2}, {1, 2, 3, -4})},
                       {"codes", test_array<uint8_t>("F8_E4M3", {2, 2}, {0x38, 0x40, 0x38, 0xC0})},
                       {"exponents", test_array<uint8_t>("U8", {2}, {127, 128})},
                       {"bf16", test_array<uint16_t>("BF16", {2, 2}, {0x3F80, 0, 0, 0xC040})},
                       {"f16", test_array<uint16_t>("F16", {2, 2}, {0x3C00, 0, 0, 0xC500})}}}});
  return read_record(scratch.path() / "out");
}

TEST(Record, ReadsEveryType) {
  EXPECT_EQ(record_of_piece(Json::object()).tensors.begin()->second.largest, 4);
  EXPECT_EQ(record_of_piece({{"key", "bf16"}}).tensors.begin()->second.largest, 3);
  EXPECT_EQ(record_of_piece({{"key", "f16"}}).tensors.begin()->second.largest, 5);
  const Record fp8 = record_of_piece({{"key", "codes"},
                                      {"role", "activation_fp8"},
                                      {"scale_inv", "exponents"},
                                      {"block", {1, 0}}});
  EXPECT_EQ(fp8.tensors.begin()->second.norm, 5);  // of 1, 2, 2 and -4
}

TEST(Record, ToleratesUntidyText) {
  const Record record = record_of_text(
      "\xEF\xBB\xBF{\"type\": \"start\", \"version\": 1, \"new\": []}\r\n\r\n"
      "{\"type\": \"later\"}\r\n"
      "{\"type\": \"step\", \"step\": 1.0, \"metrics\": {\"loss\": \"2.5\", \"NaN\": NaN, \"b\": "
      "-Infinity}}\r\n"
      "{\"type\": \"end\"}");
  EXPECT_EQ(damage_of(record), "");
  EXPECT_TRUE(record.phases[0].ranks.at(0).ended);
  EXPECT_EQ(record.metrics.at("loss").at(1).value, 2.5);
  EXPECT_TRUE(std::isnan(record.metrics.at("NaN").at(1).value));
  EXPECT_EQ(record.metrics.at("b").at(1).value, -INFINITY);
}

TEST(Record, KeepsWhatCameBeforeAHalfWrittenLine) {
  const Record record = record_of_text(std::string(kStartLine) +
                                       "{\"type\": \"step\", \"step\": 1}\n{\"type\": \"st");
  EXPECT_THAT(damage_of(record), HasSubstr("rank-0.jsonl:3"));
  EXPECT_THAT(record.phases[0].steps, testing::ElementsAre(1));
}

TEST(Record, NamesWhatIsWrongWithALine) {
  const std::string start = kStartLine;
  for (const auto& [text, cause] : std::map<std::string, std::string>{
           {R"({"type": "start", "version": 2})", "upgrade fp8check"},
           {R"({"type": "step", "step": 1})", "does not begin with a `start`"},
           {start + start, "started twice"},
           {start + "[1]", "must be a mapping"},
           {start + R"({"type": "step", "step": 0})", "a whole number from 1"},
           {start + R"({"type": "step", "step": 1, "metrics": {"loss": [1]}})", "must be a number"},
           {start + R"({"type": "end", "features": {"fp8": -1}})", "must be a count"},
           {start + R"({"type": "scales", "step": 1, "quantizers": {"w": [1]}})", "amax, scale]"},
           {start + std::string(100000, '['), "nests deeper"},
           {start + std::string((size_t{16} << 20U) + 1, 'x'), "16 MiB"}}) {
    EXPECT_THAT(damage_of(record_of_text(text)), HasSubstr(cause));
  }
}

TEST(Record, NamesWhatIsWrongWithAPiece) {
  for (const auto& [changes, cause] : std::vector<std::pair<Json, std::string>>{
           {{{"offset", {1, 0}}}, "does not fit in the shape [2, 2]"},
           {{{"shape", {4}}}, "does not fit"},
           {{{"size", {2, 2}}, {"flat_offset", 1}}, "do not fit in a box"},
           {{{"shape", {1 << 30, 1 << 30}}}, "2^48"},
           {{{"key", "other"}}, "holds no array `other`"},
           {{{"file", "absent"}}, "No such file"},
           {{{"role", "fp8"}}, "cannot have the type"},
           {{{"role", "fp8"}, {"key", "codes"}}, "must name its `scale`"},
           {{{"role", "fp8"}, {"key", "codes"}, {"scale", "data"}},
            "4 numbers, but the piece has 1 tile"}}) {
    EXPECT_THAT(damage_of(record_of_piece(changes)), HasSubstr(cause));
  }
}

TEST(Record, AFloodOfErrorsOrPiecesIsBounded) {
  std::string text = kStartLine;
  text += dump_json({{"type", "error"}, {"message", std::string(100000, 'x')}}) + "\n";
  for (int i = 0; i < 200; ++i) text += "{\"type\": \"error\", \"message\": \"again\"}\n";
  const std::vector<StatedError> errors = record_of_text(text).phases[0].ranks.at(0).errors;
  EXPECT_EQ(errors.size(), 100);
  EXPECT_LT(errors[0].message.size(), 17000);

  const Scratch scratch;
  scratch.write("t", safetensors_bytes({{"a", test_array<float>("F32", {}, {1})}}));
  const Json json{{"step", 1},   {"name", "w"}, {"role", "grad"},
                  {"file", "t"}, {"key", "a"},  {"shape", Json::array()}};
  const Location where;
  Record record;
  record.tensors[{1, "w", Role::kGrad}].pieces.resize(65535);
  TensorLines lines(scratch.path(), record);
  const auto add = [&] { lines.add({json, "the line", where, ""}, 0); };
  EXPECT_EQ(refusal(add), "no error");
  EXPECT_THAT(refusal(add), HasSubstr("more pieces than the limit of 65,536"));
}

TEST(Record, CannotNameAFileOutsideItsFolder) {
  const Scratch scratch;
  const Path outside = scratch.write(
      "outside", safetensors_bytes({{"data", test_array<float>("F32", {2, 2}, {1, 2, 3, 4})}}));
  std::filesystem::create_directory(scratch.path() / "out");
  std::filesystem::create_symlink(outside, scratch.path() / "out/link");
  for (const std::string& name : Strings{"../outside", outside.string(), "link"}) {
    EXPECT_THAT(damage_of(record_of_piece({{"file", name}}, scratch)),
                HasSubstr("does not lie inside"));
  }
  ASSERT_EQ(mkfifo((scratch.path() / "out/pipe").c_str(), 0600), 0);
  EXPECT_THAT(damage_of(record_of_piece({{"file", "pipe"}}, scratch)),
              HasSubstr("not a regular file"));
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string bytes = safetensors_bytes({{"a", test_array<double>("F64", {2}, {1, 2})}});
  EXPECT_EQ(parse_safetensors(bytes, {}).at("a").count, 2);
  for (size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_THAT(refusal([&] { parse_safetensors(bytes.substr(0, length), {}); }),
                HasSubstr("cut short"));
  }
}

TEST(Safetensors, RefusesWrongSizes) {
  EXPECT_THAT(refusal([] { parse_safetensors("this is text", {}); }), HasSubstr("100 MiB"));
  EXPECT_THAT(refusal([] {
                parse_safetensors(safetensors_bytes({{"a", {"F32", {2}, "abc"}}}), {});
              }),
              HasSubstr("has 3 bytes, but its shape and type take 8"));
}

}  // namespace
}  // namespace fp8check
