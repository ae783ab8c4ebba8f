#include "config/config.h"

#include "tests/support.h"

namespace reference {
namespace {

Config parsed(const char* json) {
  return parse_config(nlohmann::json::parse(json));
}

std::string refusal_of(const char* json) {
  return failure_of([&] { parsed(json); });
}

TEST(Config, ARefusalGivesTheValueAndTheRemedy) {
  for (const auto& [json, message] : std::vector<std::pair<const char*, const char*>>{
           {R"({"seq": 0})", "seq is 0; use at least 1"},
           {R"({"kv_heads": -2})", "kv_heads is -2; use at least 0"},
           {R"({"clip": -1})", "clip is -1; use at least 0"},
           {R"({"label_smoothing": 1})", "and 1 leaves no label; set it below 1"},
           {R"({"fp8_margin": 4294967296})", "fp8_margin is 4294967296; use at most 127"},
           {R"({"eval_at": 9})", "the run ends at step 8, too early for eval_at"},
           {R"({"pp": 4, "dp": 8192, "global_batch": 8192})", "cp * pp * dp is 32768; use at most"},
           {R"({"tpp": 2})", "there is no option 'tpp'"},
           {R"({"seq": 1.5})", "seq is 1.5; use a whole number"},
           {R"({"norm": 1})",
            R"(norm is 1, which has the wrong type; give a value like "layernorm")"},
           {R"({"layers": 2, "inspect_layers": "fc1+layers.2"})",
            "has 'layers.2', which matches no"},
           {R"({"save_at": 1})", "a checkpoint needs a folder; set scratch"},
           {R"({"fp8_off_layers": "fc1+fc2"})", "fp8_off_layers is 'fc1+fc2'; give one name"},
           {R"({"override_layers": ""})", "override_layers has '', which matches no linear layer"},
           {R"({"overlap": ""})", "overlap cannot be ''; use off, on, or any of these"},
       }) {
    EXPECT_THAT(refusal_of(json), testing::HasSubstr(message));
  }
  EXPECT_EQ(refusal_of("{}"), "no failure");
}

TEST(Config, ReadsEachTypeAndWritesItBack) {
  const Config config = parsed(R"({"overlap": "p2p+grad", "offload": "on", "recompute": "full",
                                   "fp8": "block", "fp8_off_layers": "layers.1", "capture": [2]})");
  EXPECT_TRUE(config.overlap.has(Overlap::kGrad) && !config.overlap.has(Overlap::kTp));
  EXPECT_TRUE(config.offload.has(Offload::kOptimizer));
  EXPECT_EQ(config.recompute, Recompute::kFull);
  EXPECT_TRUE(config.fp8_off_layers.matches("layers.1.fc1"));
  EXPECT_FALSE(config.fp8_off_layers.matches("layers.10.fc1"));
  EXPECT_EQ(describe(config)["overlap"], "grad+p2p");
  EXPECT_EQ(describe(parse_config(describe(config))), describe(config));
}

TEST(Config, AnIdleOptionKeepsItsDefault) {
  EXPECT_EQ(describe(parsed(R"({"fp8_scales": "pow2", "te_scaling": true, "sp": true,
                                "fp8_off_gemms": "on", "momentum": 0.5})")),
            describe(Options()));
  EXPECT_EQ(parsed(R"({"fp8": "current", "fp8_scales": "pow2"})").fp8_scales, ScaleRounding::kPow2);
}

}  // namespace
}  // namespace reference
