#include "base/config.h"

#include "fp8/precision.h"
#include "tests/support.h"

namespace reference {
namespace {

std::string refusal_of(const char* json) {
  return failure_of([&] {
    const Config config = parse_config(nlohmann::json::parse(json));
    validate(config);
    validate_layer_selections(config);
  });
}

TEST(Config, ARefusalGivesTheValueAndTheRemedy) {
  for (const auto& [json, message] : std::vector<std::pair<const char*, const char*>>{
           {R"({"seq": 0})", "seq is 0; use at least 1"},
           {R"({"kv_heads": -2})", "kv_heads is -2; use at least 0"},
           {R"({"clip": -1})", "clip is -1; use at least 0"},
           {R"({"label_smoothing": 1})", "label_smoothing is 1; use at least 0 and less than 1"},
           {R"({"fp8_margin": 4294967296})", "fp8_margin is 4294967296; use at most 127"},
           {R"({"eval_at": 9})", "eval_at is 9; use at most 8"},
           {R"({"tp": 4096, "dp": 8})", "tp * pp * dp is 32768; use at most 16384"},
           {R"({"fp8_off_layers": "fc1+fc2"})", "fp8_off_layers is 'fc1+fc2'; give one name"},
           {R"({"override_layers": ""})", "override_layers has '', which matches no linear layer"},
           {R"({"overlap": ""})", "overlap has the unknown word ''"},
       }) {
    EXPECT_THAT(refusal_of(json), testing::HasSubstr(message));
  }
  EXPECT_EQ(refusal_of("{}"), "no failure");
}

TEST(Config, LayersAreSwitchedInAnySpelling) {
  for (const char* off : {"Off", "FALSE", "no"}) EXPECT_EQ(Selection(off).text(), "off");
  for (const char* on : {"On", "true", "Yes"}) EXPECT_TRUE(Selection(on).matches("layers.0.fc1"));
}

}  // namespace
}  // namespace reference
