#include <algorithm>
#include <utility>

#include "base/config.h"
#include "base/error.h"
#include "base/integers.h"

namespace reference {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr int64_t kMostRanks = 16384;  // as in the harness
constexpr int64_t kMostMargin = 127;   // 2^margin must be finite in fp32

void expect_choice(const char* key, const std::string& value, Words allowed) {
  if (std::ranges::find(allowed, value) != allowed.end()) return;
  fail(key, " is '", value, "'; use one of:", listed(allowed));
}

void expect(bool holds, const char* rule) {
  if (!holds) fail(rule);
}

template <typename Number>
void expect_at_least(Number least, std::initializer_list<std::pair<const char*, Number>> keys) {
  for (const auto& [key, value] : keys) {
    if (value < least) fail(key, " is ", value, "; use at least ", least);
  }
}

void expect_at_most(int64_t most, std::initializer_list<std::pair<const char*, int64_t>> keys) {
  for (const auto& [key, value] : keys) {
    if (value > most) fail(key, " is ", value, "; use at most ", most);
  }
}

void expect_probability(const char* key, double value) {
  if (value < 0 || value >= 1) fail(key, " is ", value, "; use at least 0 and less than 1");
}

// The manifest's recipe rules can name only one group of layers for such a key.
void expect_one_name(const char* key, const Selection& layers) {
  if (layers.text().find('+') == std::string::npos) return;
  fail(key, " is '", layers.text(), "'; give one name, such as layers.1 or fc2");
}

void validate_words(const Config& c) {
  expect_choice("norm", c.norm, {"layernorm", "rmsnorm"});
  expect_choice("activation", c.activation, {"gelu", "swiglu"});
  expect_choice("position", c.position, {"learned", "rope"});
  expect_choice("numerics", c.numerics, {"exact", "native"});
  expect_choice("fp8_format", c.fp8_format, {"auto", "hybrid", "e4m3"});
  expect_choice("fp8_scales", c.fp8_scales, {"auto", "fp32", "pow2"});
  expect_choice("fp8_algorithm", c.fp8_algorithm, {"max", "most_recent"});
  expect_choice("recompute", c.recompute, {"off", "selective", "full"});
  expect_choice("phase", c.phase, {"whole", "save", "resume"});
  expect_choice("fake_quant", c.fake_quant, {"off", "e4m3", "e5m2", "mxfp8_e4m3", "mxfp8_e5m2"});
  expect_choice("device", c.device, {"cpu", "cuda"});
  expect_choice("transport", c.transport, {"threads", "nccl"});
  expect_one_name("fp8_off_layers", c.fp8_off_layers);
  expect_one_name("override_layers", c.override_layers);
  c.overlap.expect_only("overlap", {"grad", "param", "tp", "p2p"});
  c.offload.expect_only("offload", {"activations", "optimizer"});
  const Words gemms{"fprop", "dgrad", "wgrad"};
  c.fp8_off_gemms.expect_only("fp8_off_gemms", gemms);
  c.fake_quant_gemms.expect_only("fake_quant_gemms", gemms);
  const Words tensors{"activation", "weight", "gradient"};
  c.inspect_tensors.expect_only("inspect_tensors", tensors);
  c.current_tensors.expect_only("current_tensors", tensors);
  c.fake_quant_tensors.expect_only("fake_quant_tensors", tensors);
}

void validate_lower_bounds(const Config& c) {
  expect_at_least<int64_t>(1, {{"layers", c.layers},
                               {"hidden", c.hidden},
                               {"heads", c.heads},
                               {"seq", c.seq},
                               {"vocab", c.vocab},
                               {"steps", c.steps},
                               {"micro_batch", c.micro_batch},
                               {"global_batch", c.global_batch},
                               {"tp", c.tp},
                               {"pp", c.pp},
                               {"dp", c.dp},
                               {"vpp", c.vpp},
                               {"bucket_size", c.bucket_size},
                               {"fp8_block", c.fp8_block},
                               {"fp8_history", c.fp8_history},
                               {"inspect_start", c.inspect_start},
                               {"inspect_freq", c.inspect_freq}});
  expect_at_least<int64_t>(0, {{"kv_heads", c.kv_heads},
                               {"ffn", c.ffn},
                               {"blank_every", c.blank_every},
                               {"fp8_margin", c.fp8_margin},
                               {"bf16_first_layers", c.bf16_first_layers},
                               {"bf16_last_layers", c.bf16_last_layers},
                               {"eval_at", c.eval_at},
                               {"save_at", c.save_at},
                               {"resume_at", c.resume_at},
                               {"inspect_end", c.inspect_end},
                               {"perturb", c.perturb}});
  expect_at_least<double>(0, {{"lr", c.lr},
                              {"weight_decay", c.weight_decay},
                              {"clip", c.clip},
                              {"stream_delay", c.stream_delay}});
  if (c.loss_scale <= 0) fail("loss_scale is ", c.loss_scale, "; use more than 0");
}

void validate_upper_bounds(const Config& c) {
  expect_probability("dropout", c.dropout);
  expect_probability("label_smoothing", c.label_smoothing);
  expect_at_most(kMostMargin, {{"fp8_margin", c.fp8_margin}});
  expect_at_most(c.steps, {{"eval_at", c.eval_at}, {"save_at", c.save_at}});
  expect_at_most(c.steps - 1, {{"resume_at", c.resume_at}});
  // Each by itself first, so that their product cannot overflow.
  expect_at_most(kMostRanks, {{"tp", c.tp}, {"pp", c.pp}, {"dp", c.dp}});
  expect_at_most(kMostRanks, {{"tp * pp * dp", c.ranks()}});
}

// The sizes that one layer divides are checked where it divides them.
void validate_combinations(const Config& c) {
  divide_exactly(c.global_batch, c.micro_batch * c.dp, "global_batch / (micro_batch * dp)");
  divide_exactly(c.layers, c.pp * c.vpp, "layers / (pp * vpp)");
  expect(c.blank_every == 0 || std::min(c.blank_every, c.global_batch) >= 2,
         "blank_every must leave a sample in each step; make it and global_batch at least 2");
  if (c.vpp > 1) {
    expect(c.pp > 1, "vpp interleaves pipeline stages; set pp above 1");
    divide_exactly(c.microbatches(), c.pp, "with vpp, microbatches / pp");
  }
  expect(!c.fp8_param_gather || (c.dist_opt && c.fp8 != "off"),
         "fp8_param_gather needs dist_opt and an FP8 recipe");
  expect(
      !(c.te_scaling && c.fp8 == "delayed") || c.fp8_weight_cache,
      "delayed te_scaling gives a weight new bytes in each microbatch; turn fp8_weight_cache on");
  expect((c.resume_at > 0) == (c.phase != "whole"),
         "resume_at takes two launches, with phase set to save and then to resume");
  expect((c.phase == "whole" && c.save_at == 0) || !c.scratch.empty(),
         "a checkpoint needs a folder; set scratch");
  expect(c.transport != "nccl" || c.device == "cuda", "the nccl transport needs device cuda");
}

}  // namespace

void validate(const Config& config) {
  validate_words(config);
  validate_lower_bounds(config);
  validate_upper_bounds(config);
  validate_combinations(config);
}

}  // namespace reference
