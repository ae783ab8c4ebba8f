#include <cmath>

#include "harness/checks/quantization/scaling.h"
#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string quantization_of(const ToyRun& run) {
  return told(run.check("quantization"));
}

Json line_of_w(const std::string& role, const Json& shape, const Json& more = Json::object()) {
  Json line{{"type", "tensor"}, {"step", 1}, {"name", "w"}, {"role", role}, {"shape", shape}};
  line.update(more);
  return line;
}

TestArray e4m3(std::vector<int64_t> shape, const std::vector<float>& values) {
  std::vector<uint8_t> codes(values.size());
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = encode_fp8(values[i], Dtype::kE4M3);
  return test_array("F8_E4M3", std::move(shape), codes);
}

TestArray singles(const std::vector<float>& values) {
  return test_array("F32", {std::ssize(values)}, values);
}

TEST(Quantization, AWrongByteIsLocatedAndDrawn) {
  ToyRun run(2);
  edit<uint8_t>(run.tensor(1, 2, kSecondWeight, "fp8"), 1, [](uint8_t) { return 0x6B; });
  const Verdict verdict = judge(run.examined(), {});
  EXPECT_THAT(
      told(result_of(verdict, "quantization")),
      StartsWith(
          "step 2, layers.10.fc.weight, rank 1: 1 of 16 FP8 bytes are not the cast of the master "
          "weight\nfirst at [2, 1]: stored 0x6b (88), expected 0x"));
  EXPECT_EQ(verdict.evidence["bytes"]["cells"],
            Json({"00000000", "00000000", "09000000", "00000000"}));
}

TEST(Quantization, TheInverseMustFitTheScale) {
  ToyRun run;
  edit<float>(
      run.tensor(0, 3, kFirstWeight, "fp8"), 0, [](float) { return 1; }, "scale_inv");
  EXPECT_THAT(quantization_of(run), HasSubstr("scale_inv is not the reciprocal"));
}

TEST(Quantization, TheRunMustFollowTheRequestedRecipe) {
  for (const auto& [rule, expected] : std::vector<std::pair<Json, std::string>>{
           {{{"format", "E5M2"}}, "is E4M3, but the recipe asks for E5M2"},
           {{{"scaling", "rowwise"}}, "does not follow the recipe `rowwise`"},
           {{{"scaling", "delayed"}}, "it starts at 1"},
           {{{"power_of_two", "on"}}, "does not follow the recipe `current`"},
           {{{"amax_over", "piece"}}, "the piece's amax"},
           {{{"from_layer", 3}, {"scaling", "none"}},
            "step 1, layers.10.fc.weight, rank 0: there are `fp8` bytes"},
           {{{"pattern", "fc"}, {"forbid", "fp8"}}, "but the recipe asks for none"},
           {{{"names", "layers.*"}, {"require", "fp8_columnwise"}},
            "`fp8_columnwise` bytes are missing"},
           {{{"names", "layers.*"}, {"require", "input"}},
            "layers.2.fc.input: the recipe asks for FP8, but no `scales`"},
           {{{"names", "blocks.*"}, {"require", "fp8"}},
            "no master weight in the record is selected"}}) {
    ToyRun run(2);
    run.recipe.push_back(rule);
    EXPECT_THAT(quantization_of(run), HasSubstr(expected)) << rule;
  }
}

TEST(Quantization, ATrainerThatQuietlySkipsFp8Fails) {
  ToyRun run;
  run.drop({{"role", "fp8"}});
  run.drop({{"type", "scales"}});
  EXPECT_THAT(quantization_of(run), HasSubstr("the recipe asks for FP8"));
  run.recipe = {{{"scaling", "current"}}};
  EXPECT_THAT(quantization_of(run), HasSubstr("the record has no FP8 tensors"));
  run.recipe = {{{"scaling", "none"}}};
  EXPECT_EQ(quantization_of(run), "n/a");
}

TEST(Quantization, PiecesOfOneGroupShareTheirAmax) {
  ToyRun run(2);
  run.recipe.push_back({{"amax_over", "piece"}});
  for (TestLine& line : run.lines) line.json["group"] = "tp0";
  EXPECT_EQ(quantization_of(run), "pass");
}

TEST(Quantization, TilesMayStraddlePieces) {
  ToyRun run = bare_run({{"scaling", "block"}, {"tile", {1, 2}}}, 2);
  run.add(0, line_of_w("master", {1, 4}),
          {{"data", test_array<float>("F32", {1, 4}, {1, 3, 0.5, -0.25})}});
  const Json tiled{{"scale", "s"}, {"block", {1, 2}}};
  run.add(0, line_of_w("fp8", {1, 4}, tiled),
          {{"data", e4m3({1, 1}, {128})}, {"s", singles({128})}});
  run.add(1, line_of_w("fp8", {1, 4}, tiled),
          {{"data", e4m3({1, 3}, {384, 256, -128})}, {"s", singles({128, 512})}});
  run.lines.back().json.update({{"offset", {0, 1}}, {"block_offset", {0, 1}}});
  EXPECT_EQ(quantization_of(run), "pass");
  run.line(0, {{"role", "fp8"}}).arrays = {{"data", e4m3({1, 1}, {256})}, {"s", singles({256})}};
  EXPECT_THAT(quantization_of(run),
              HasSubstr("at [0, 0]: scale is 256, but the tile's amax of 3 gives 128"));
}

TEST(Quantization, Mxfp8RoundsItsExponentUpAndTransposesItsTile) {
  ToyRun run = bare_run({{"scaling", "mxfp8"}});
  run.add(0, line_of_w("master", {2, 3}),
          {{"data", test_array<float>("F32", {2, 3}, {448, 480, 0, 1, 2, 0})}});
  run.add(0, line_of_w("fp8_columnwise", {2, 3}, {{"scale_inv", "e"}, {"block", {32, 1}}}),
          {{"data", e4m3({2, 3}, {448, 240, 0, 1, 1, 0})},
           {"e", test_array<uint8_t>("U8", {3}, {127, 128, 0})}});
  EXPECT_EQ(quantization_of(run), "pass");
  run.lines.back().arrays["e"].bytes[2] = 127;
  EXPECT_THAT(quantization_of(run), HasSubstr("at [0, 2]: scale_inv is 1"));
}

TEST(Quantization, RoundsThroughVia) {
  ToyRun run = bare_run({{"scaling", "any"}});
  run.add(0, line_of_w("master", {1}),
          {{"data", singles({1.0626F})}});  // a midpoint once it is bf16
  run.add(0, line_of_w("fp8", {1}, {{"scale", "s"}}),
          {{"data", e4m3({1}, {1})}, {"s", singles({1})}});
  EXPECT_THAT(quantization_of(run), HasSubstr("stored 0x38 (1), expected 0x39 (1.125)"));
  run.lines.back().json["via"] = "BF16";
  EXPECT_EQ(quantization_of(run), "pass");
}

TEST(Quantization, AnyMultiplierWithTheSameInverseMayMatch) {
  int tried = 0;
  for (float scale = 1.9F; tried < 5; scale = std::nextafter(scale, 2.0F)) {
    const float value = 1.0625F / scale;
    if (encode_fp8(value * scale, Dtype::kE4M3) ==
        encode_fp8(value * (1 / (1 / scale)), Dtype::kE4M3))
      continue;
    ++tried;
    ToyRun run = bare_run({{"scaling", "any"}});
    run.add(0, line_of_w("master", {1}), {{"data", singles({value})}});
    run.add(0, line_of_w("fp8", {1}, {{"scale_inv", "s"}}),
            {{"data", e4m3({1}, {value * scale})}, {"s", singles({1 / scale})}});
    EXPECT_EQ(quantization_of(run), "pass");
  }
}

TEST(Quantization, AFlatFragmentMustKnowOnlyTheTilesThatItHolds) {
  const auto with_inverses = [](const std::vector<float>& inverses) {
    ToyRun run = bare_run({{"scaling", "any"}});
    run.add(0, line_of_w("master", {4}), {{"data", singles({1, 2, 3, 4})}});
    const Json fragment{{"flat_offset", 2}, {"block", {1, 2}}, {"scale", "s"}, {"scale_inv", "i"}};
    run.add(0, line_of_w("fp8", {4}, fragment),
            {{"data", e4m3({2}, {6, 8})}, {"s", singles({2, 2})}, {"i", singles(inverses)}});
    return quantization_of(run);
  };
  EXPECT_EQ(with_inverses({0, 0.5}), "pass");
  EXPECT_EQ(with_inverses({7, 0.5}), "pass");
  EXPECT_THAT(with_inverses({0.5, 0}), HasSubstr("its inverse 0 in the piece's tile 1"));
  EXPECT_THAT(with_inverses({0.5, NAN}), HasSubstr("its inverse nan"));
}

TEST(Quantization, ANanScaleFailsEvenWithNoSource) {
  ToyRun run = bare_run({{"scaling", "any"}});
  run.add(0, line_of_w("fp8", {1}, {{"scale_inv", "i"}}),
          {{"data", e4m3({1}, {1})}, {"i", singles({NAN})}});
  EXPECT_THAT(quantization_of(run), HasSubstr("its inverse nan"));
}

TEST(Quantization, ScalesLinesAreEvidenceOnlyWhereARuleChecksThem) {
  const auto with_entry = [](const char* scaling, double amax, const Json& scale) {
    ToyRun run = bare_run({{"scaling", scaling}});
    run.add(0, {{"type", "scales"}, {"step", 1}, {"quantizers", {{"w", {"E4M3", amax, scale}}}}});
    return quantization_of(run);
  };
  EXPECT_EQ(with_entry("current", 4, 112), "pass");
  EXPECT_EQ(with_entry("any", 4, 5), "n/a");
  EXPECT_THAT(with_entry("block", 4, nullptr), HasSubstr("the record has no FP8 tensors"));
  EXPECT_THAT(with_entry("delayed", -4, 5), HasSubstr("no magnitude is below 0"));
}

TEST(Quantization, SaysWhichScalesNoRuleReached) {
  ToyRun run;
  EXPECT_EQ(run.check("quantization").note, "");
  run.recipe = {{{"names", "layers.2.*"}, {"scaling", "current"}}};
  EXPECT_THAT(run.check("quantization").note, HasSubstr("scaling of 3 of 6 FP8 tensors"));
}

// Each entry is {rank, step, amax, scale}.
std::string replayed(Json rule, const std::vector<std::array<float, 4>>& entries,
                     bool groups = false) {
  rule["scaling"] = "delayed";
  ToyRun run = bare_run(rule, 2);
  for (const auto& [rank, step, amax, scale] : entries) {
    run.add(static_cast<int>(rank),
            {{"type", "scales"},
             {"step", step},
             {"group", groups ? std::to_string(rank) : ""},
             {"quantizers", {{"x", {"E4M3", number_to_json(amax), scale}}}}});
  }
  return quantization_of(run);
}

TEST(DelayedScaling, FollowsHistoryMarginAndAlgorithm) {
  const std::vector<std::array<float, 4>> falling{
      {0, 1, 8, 1}, {0, 2, 4, 56}, {0, 2, 0, 56}, {0, 2, 2, 56}, {0, 3, 1, 112}};
  EXPECT_EQ(replayed({{"history", 2}}, falling), "pass");
  EXPECT_THAT(replayed({{"history", 3}}, falling), StartsWith("step 3, x, rank 0"));
  EXPECT_THAT(replayed({{"algorithm", "most_recent"}}, falling),
              HasSubstr("amax of 4 gives 112, at update 3"));
  EXPECT_THAT(replayed({{"margin", 1}}, falling),
              HasSubstr("it is 56, but the history's amax of 8 gives 28"));
  EXPECT_EQ(replayed({{"history", 1}}, {{0, 1, 8, 1}, {0, 2, INFINITY, 56}, {0, 3, 1, 56}}),
            "pass");
  EXPECT_EQ(
      replayed(Json::object(), {{0, 1, 1e-38F, 1}, {0, 2, 1, std::numeric_limits<float>::max()}}),
      "pass");
}

TEST(DelayedScaling, TheLinesOfTwoStepsMayAlternate) {
  EXPECT_EQ(replayed(Json::object(), {{0, 1, 4, 1}, {0, 2, 1, 56}, {0, 1, 8, 112}}), "pass");
}

TEST(DelayedScaling, AnAmaxThatWasNotReducedIsFound) {
  const std::vector<std::array<float, 4>> unreduced{
      {0, 1, 8, 1}, {1, 1, 4, 1}, {0, 2, 8, 56}, {1, 2, 4, 112}};
  EXPECT_THAT(replayed(Json::object(), unreduced), StartsWith("step 2, x, rank 1"));
  EXPECT_EQ(replayed(Json::object(), unreduced, true), "pass");
}

TEST(DelayedScaling, IsTiedToTheTensors) {
  ToyRun run = bare_run({{"scaling", "delayed"}});
  run.add(0, line_of_w("master", {1}), {{"data", singles({3})}});
  run.add(0, line_of_w("fp8", {1}, {{"scale", "s"}}),
          {{"data", e4m3({1}, {3})}, {"s", singles({1})}});
  EXPECT_THAT(quantization_of(run), HasSubstr("cannot be replayed"));
  run.add(0, {{"type", "scales"}, {"step", 1}, {"quantizers", {{"w", {"E4M3", 2, 1}}}}});
  EXPECT_THAT(quantization_of(run), HasSubstr("amax of this step is 2, but the `master` has 3"));
  run.lines.back().json["quantizers"]["w"][1] = 3;
  EXPECT_EQ(quantization_of(run), "pass");
  run.line(0, {{"role", "fp8"}}).arrays = {{"data", e4m3({1}, {6})}, {"s", singles({2})}};
  EXPECT_THAT(quantization_of(run), HasSubstr("do not have this step's delayed scale"));
}

TEST(Statistics, AreRecomputedOverAllMicrobatches) {
  ToyRun run = bare_run({{"scaling", "any"}});
  const std::vector<std::vector<float>> batches{{-0x1p-20F, 0}, {512, 2}};
  for (size_t index = 0; index < batches.size(); ++index) {
    run.add(0, line_of_w("activation", {2}, {{"microbatch", index}}),
            {{"data", singles(batches[index])}});
    run.add(0, line_of_w("activation_fp8", {2}, {{"microbatch", index}, {"scale", "s"}}),
            {{"data", e4m3({2}, batches[index])}, {"s", singles({1})}});
  }
  const Json values{{"min", -0x1p-20},    {"max", 512},          {"mean", 128.5},
                    {"std", 255.6684},    {"l1_norm", 514},      {"l2_norm", 512.0039},
                    {"cur_amax", 512},    {"dynamic_range", 29}, {"max_blockwise_dynamic_range", 8},
                    {"underflows%", 25},  {"overflows%", 25},    {"scale_inv_min", 1},
                    {"scale_inv_max", 1}, {"mse", 1024}};
  run.add(
      0,
      {{"type", "stats"}, {"step", 1}, {"name", "w"}, {"role", "activation"}, {"values", values}});
  EXPECT_EQ(quantization_of(run), "pass");
  for (const auto& entry : values.items()) {
    run.lines.back().json["values"] = {{entry.key(), entry.value().get<double>() * 1.001}};
    EXPECT_THAT(quantization_of(run), HasSubstr("the statistic " + entry.key() + " is"));
  }
  run.lines.back().json["values"] = {{"mse_columnwise", 0}};
  EXPECT_THAT(quantization_of(run), HasSubstr("its tensor is not in the record"));
}

TEST(Statistics, ThatCannotBeComputedAgainAreNoEvidence) {
  ToyRun run = bare_run({{"scaling", "any"}});
  run.add(0, line_of_w("master", {1}), {{"data", singles({3})}});
  run.add(0, line_of_w("master", {}, {{"type", "stats"}, {"values", {{"kurtosis", 1}}}}));
  EXPECT_EQ(quantization_of(run), "n/a");
  run.lines.back().json["values"]["max"] = 3;
  EXPECT_EQ(quantization_of(run), "pass");
}

TEST(Statistics, AnEmptyMicrobatchOfAnyShapeTakesNoMemory) {
  ToyRun run = bare_run({{"scaling", "any"}});
  run.add(0, line_of_w("activation", {2}, {{"microbatch", 0}}), {{"data", singles({1, 4})}});
  run.add(0, line_of_w("activation", {0, int64_t{1} << 48}, {{"microbatch", 1}}),
          {{"data", singles({})}});
  const Json values{{"max_blockwise_dynamic_range", 2}};
  run.add(0, line_of_w("activation", {}, {{"type", "stats"}, {"values", values}}));
  EXPECT_EQ(quantization_of(run), "pass");
}

}  // namespace
}  // namespace fp8check
