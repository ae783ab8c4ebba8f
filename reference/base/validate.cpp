#include <algorithm>

#include "base/config.h"
#include "base/error.h"

namespace reference {
namespace {

void expect_choice(const char* key, const std::string& value,
                   std::initializer_list<std::string_view> allowed) {
  if (std::ranges::find(allowed, value) != allowed.end()) return;
  std::string choices;
  for (const std::string_view choice : allowed) choices += concat(" ", choice);
  fail(key, " is '", value, "'; use one of:", choices);
}

void expect(bool holds, const char* rule) {
  if (!holds) fail(rule);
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
  // The manifest's recipe rules can name one group of layers for each.
  expect((c.fp8_off_layers.text() + c.override_layers.text()).find('+') == std::string::npos,
         "fp8_off_layers and override_layers each take one name, such as layers.1 or fc2");
  c.overlap.expect_only("overlap", {"grad", "param", "tp", "p2p"});
  c.offload.expect_only("offload", {"activations", "optimizer"});
  const auto gemms = {std::string_view("fprop"), std::string_view("dgrad"),
                      std::string_view("wgrad")};
  c.fp8_off_gemms.expect_only("fp8_off_gemms", gemms);
  c.fake_quant_gemms.expect_only("fake_quant_gemms", gemms);
  const auto tensors = {std::string_view("activation"), std::string_view("weight"),
                        std::string_view("gradient")};
  c.inspect_tensors.expect_only("inspect_tensors", tensors);
  c.current_tensors.expect_only("current_tensors", tensors);
  c.fake_quant_tensors.expect_only("fake_quant_tensors", tensors);
}

void validate_ranges(const Config& c) {
  expect(
      std::min({c.layers, c.hidden, c.heads, c.seq, c.vocab, c.steps, c.micro_batch,
                c.global_batch}) >= 1,
      "layers, hidden, heads, seq, vocab, steps, micro_batch and global_batch must be at least 1");
  expect(std::min({c.tp, c.pp, c.dp, c.vpp}) >= 1, "tp, pp, dp and vpp must be at least 1");
  expect(std::min({c.fp8_block, c.fp8_history, c.bucket_size, c.inspect_freq}) >= 1,
         "fp8_block, fp8_history, bucket_size and inspect_freq must be at least 1");
  expect(c.dropout >= 0 && c.dropout < 1, "dropout must be at least 0 and below 1");
  expect(c.eval_at >= 0 && c.eval_at <= c.steps, "eval_at must be 0 (off) or one of the steps");
  expect(c.save_at >= 0 && c.save_at <= c.steps, "save_at must be 0 (off) or one of the steps");
  expect(c.loss_scale > 0, "loss_scale must be above 0");
  expect(c.blank_every == 0 || std::min(c.blank_every, c.global_batch) >= 2,
         "blank_every must leave a sample in each step; make it and global_batch at least 2");
  expect(c.resume_at >= 0 && c.resume_at < c.steps,
         "resume_at must be 0 (off) or a step before the last");
}

// The sizes that one layer divides are checked where it divides them.
void validate_combinations(const Config& c) {
  divide_exactly(c.global_batch, c.micro_batch * c.dp, "global_batch / (micro_batch * dp)");
  divide_exactly(c.layers, c.pp * c.vpp, "layers / (pp * vpp)");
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
  validate_ranges(config);
  validate_combinations(config);
}

}  // namespace reference
