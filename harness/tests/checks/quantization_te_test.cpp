// What `quantization` knows of TransformerEngine: NVFP4, fused casts, and who shares an amax.
#include <cmath>

#include "harness/checks/quantization/scaling.h"
#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string verdict_on(const ToyRun& run) {
  return told(run.check("quantization"));
}

Json tensor_line(const std::string& name, const std::string& role, const Json& shape,
                 const Json& more = Json::object()) {
  Json line{{"type", "tensor"}, {"step", 1}, {"name", name}, {"role", role}, {"shape", shape}};
  line.update(more);
  return line;
}

void add_scales(ToyRun& run, int rank, int step, const Json& quantizers,
                const Json& more = Json::object()) {
  Json line{{"type", "scales"}, {"step", step}, {"quantizers", quantizers}};
  line.update(more);
  run.add(rank, line);
}

TEST(Formats, E2M1RoundsToEvenAndSaturates) {
  const std::vector<float> values{0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  for (uint8_t code = 0; code < 8; ++code) {
    EXPECT_EQ(decode_fp8(code, Dtype::kE2M1), values[code]);
    EXPECT_EQ(encode_fp8(-values[code], Dtype::kE2M1), code | 0x80);
    if (code == 7) continue;
    const float tie = (values[code] + values[code + 1]) / 2;
    EXPECT_EQ(encode_fp8(tie, Dtype::kE2M1), code + code % 2);
    EXPECT_EQ(encode_fp8(std::nextafter(tie, 0.0F), Dtype::kE2M1), code);
    EXPECT_EQ(encode_fp8(std::nextafter(tie, 9.0F), Dtype::kE2M1), code + 1);
  }
  EXPECT_EQ(encode_fp8(INFINITY, Dtype::kE2M1), 7);
  EXPECT_TRUE(std::isnan(decode_fp8(8, Dtype::kE2M1)));
}

TEST(Formats, ATypeThatIsNoFormatNeverStandsForOne) {
  EXPECT_THROW(largest_of(Dtype::kBf16), std::logic_error);
  EXPECT_THROW(encode_fp8(1, Dtype::kE8M0), std::logic_error);
  EXPECT_EQ(code_format_named("E3M4"), std::nullopt);
}

// Three tiles of two elements. The amax of 21 gives the tensor a scale of 128, so the tiles' scales
// are 448 (0x7E), 64 (0x68) and 0.
ToyRun nvfp4_run(uint8_t second_scale = 0x68, float tensor_scale = 128,
                 uint8_t fourth_code = 0x82) {
  ToyRun run = bare_run({{"scaling", "nvfp4"}, {"format", "E2M1"}, {"tile", {1, 2}}});
  run.add(0, tensor_line("w", "master", {1, 6}),
          {{"data", test_array<float>("F32", {1, 6}, {21, 7, 3, -0.5F, 0, 0})}});
  run.add(0,
          tensor_line(
              "w", "fp8", {1, 6},
              {{"format", "E2M1"}, {"block", {1, 2}}, {"scale_inv", "s"}, {"tensor_scale", "t"}}),
          {{"data", test_array<uint8_t>("U8", {1, 6}, {7, 4, 7, fourth_code, 0, 0})},
           {"s", test_array<uint8_t>("F8_E4M3", {3}, {0x7E, second_scale, 0})},
           {"t", test_array<float>("F32", {1}, {tensor_scale})}});
  return run;
}

TEST(Nvfp4, CodesAndBothLevelsOfScalesAreChecked) {
  EXPECT_EQ(verdict_on(nvfp4_run()), "pass");
  EXPECT_THAT(verdict_on(nvfp4_run(0x68, 128, 0x83)),
              HasSubstr("stored 0x83 (-1.5), expected 0x82 (-1)"));
  EXPECT_THAT(verdict_on(nvfp4_run(0x69)), HasSubstr("but the tile's amax of 3 gives 0.5"));
  EXPECT_THAT(verdict_on(nvfp4_run(0x68, 129)),
              HasSubstr("tensor_scale is 129, but the amax of 21 gives 128"));
  ToyRun one_level = nvfp4_run();
  one_level.recipe = Json::array({{{"scaling", "block"}}});
  EXPECT_THAT(verdict_on(one_level), HasSubstr("it has one level of scales"));
}

// `q` and `k` have three rows each, and were cast as one matrix. With tiles of two rows, the middle
// one is shared.
ToyRun fused_run(const Json& rule, const std::vector<float>& q_inverses,
                 const std::vector<float>& k_inverses) {
  ToyRun run = bare_run(rule);
  for (const bool is_k : {false, true}) {
    const std::vector<float> values =
        is_k ? std::vector<float>{896, 14, 7} : std::vector<float>{7, 28, 14};
    const std::vector<float>& inverses = is_k ? k_inverses : q_inverses;
    Json fields{{"scale_inv", "s"}, {"group", "qk"}, {"group_row", is_k ? 3 : 0}};
    if (inverses.size() > 1)
      fields.update({{"block", {2, 1}}, {"block_offset", {is_k ? 1 : 0, 0}}});
    std::vector<uint8_t> codes;
    for (size_t row = 0; row < 3; ++row) {
      const size_t tile = inverses.size() > 1 ? (row + (is_k ? 1 : 0)) / 2 : 0;
      codes.push_back(encode_fp8(values[row] / inverses[tile], Dtype::kE4M3));
    }
    run.add(0, tensor_line(is_k ? "k" : "q", "master", {3, 1}),
            {{"data", test_array("F32", {3, 1}, values)}});
    run.add(0, tensor_line(is_k ? "k" : "q", "fp8", {3, 1}, fields),
            {{"data", test_array("F8_E4M3", {3, 1}, codes)},
             {"s", test_array("F32", {std::ssize(inverses)}, inverses)}});
  }
  return run;
}

TEST(FusedCasts, TensorsThatWereCastAsOneShareTheirAmaxes) {
  for (const char* over : {"tensor", "piece"}) {
    const Json current{{"scaling", "current"}, {"amax_over", over}};
    EXPECT_EQ(verdict_on(fused_run(current, {2}, {2})), "pass");
    EXPECT_THAT(verdict_on(fused_run(current, {0.0625F}, {2})), HasSubstr("amax of 896 gives 2"));
    const Json block{{"scaling", "block"}, {"tile", {2, 1}}, {"amax_over", over}};
    EXPECT_EQ(verdict_on(fused_run(block, {0.0625F, 2}, {2, 0.03125F})), "pass");
    EXPECT_THAT(verdict_on(fused_run(block, {0.0625F, 0.03125F}, {2, 0.03125F})),
                AllOf(HasSubstr(", q, "), HasSubstr("at [2, 0]")));
  }
}

// Each rank sees the amax 2 or 4 at step 1, and uses these scales at step 2.
ToyRun delayed_run(Json rule, const Strings& names, float first, float second) {
  rule["scaling"] = "delayed";
  ToyRun run = bare_run(rule, 2);
  for (const int rank : {0, 1}) {
    const Json own{{"ranks", std::to_string(rank)}};
    add_scales(run, rank, 1, {{names[rank], {"E4M3", 2 + 2 * rank, 1}}}, own);
    add_scales(run, rank, 2, {{names[rank], {"E4M3", 1, rank == 0 ? first : second}}}, own);
  }
  return run;
}

TEST(SharedAmaxes, OnlyTheRecipeCanExcuseARankFromTheReduction) {
  const Strings same{"fc.input", "fc.input"};
  EXPECT_EQ(verdict_on(delayed_run(Json::object(), same, 112, 112)), "pass");
  EXPECT_THAT(verdict_on(delayed_run({{"amax_over", "piece"}}, same, 224, 112)),
              AllOf(HasSubstr("step 2, fc.input, rank 0"), HasSubstr("rank 1 has 112")));
  EXPECT_EQ(verdict_on(delayed_run({{"amax_over", "ranks"}}, same, 224, 112)), "pass");
  EXPECT_THAT(verdict_on(delayed_run(Json::object(), same, 7, 7)),
              HasSubstr("a margin of 4, where 0 was asked for"));
}

TEST(SharedAmaxes, ExpertsInTheSamePlaceOfTheirRanksShare) {
  const Strings experts{"fc1.input.0", "fc1.input.1"};
  EXPECT_EQ(verdict_on(delayed_run({{"local_experts", 1}}, experts, 112, 112)), "pass");
  EXPECT_NE(verdict_on(delayed_run({{"local_experts", 1}}, experts, 224, 112)), "pass");
  EXPECT_EQ(verdict_on(delayed_run({{"local_experts", 2}}, experts, 224, 112)), "pass");
}

TEST(DecodedAmax, TheScaleMustUseTheFormatsRange) {
  const auto judged = [](const Json& rule, float amax, float scale) {
    ToyRun run = bare_run(rule);
    add_scales(run, 0, 1, {{"fc.input", {"E4M3", amax, scale}}}, {{"amax_is", "decoded"}});
    return verdict_on(run);
  };
  const Json current{{"scaling", "current"}};
  const Json power{{"scaling", "current"}, {"power_of_two", "on"}};
  EXPECT_EQ(judged(current, 3, std::nextafter(448.0F / 3, 0.0F)), "pass");
  EXPECT_NE(judged(current, 3, 416.0F / 3), "pass");
  EXPECT_EQ(judged(power, 3, 128), "pass");
  EXPECT_NE(judged(power, 3, 64), "pass");
  EXPECT_NE(judged(power, 3.5F, 100), "pass");
  EXPECT_THAT(judged({{"scaling", "block"}}, 3, 128), HasSubstr("asks for tiles"));
}

}  // namespace
}  // namespace fp8check
