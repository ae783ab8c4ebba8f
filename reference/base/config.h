#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/selection.h"

namespace reference {

// One resolved case. docs/reference.md describes the keys; runners/reference.yaml declares them to
// the harness, and a test keeps its defaults equal to these.
struct Config {
  // Model.
  int64_t layers = 4;
  int64_t hidden = 64;
  int64_t heads = 4;
  int64_t kv_heads = 0;  // 0: as many as heads
  int64_t ffn = 0;       // 0: 4 * hidden
  int64_t seq = 32;
  int64_t vocab = 128;
  std::string norm = "layernorm";
  std::string activation = "gelu";
  std::string position = "learned";
  bool bias = true;
  bool qk_norm = false;
  bool tied = true;
  double dropout = 0;
  double label_smoothing = 0;

  // Data and optimizer.
  std::string data;  // a text file; empty for synthetic tokens
  bool masked = false;
  int64_t blank_every = 0;  // 0: no sample is wholly masked
  int64_t seed = 1;
  int64_t steps = 8;
  int64_t micro_batch = 1;
  int64_t global_batch = 4;
  double lr = 1e-3;
  double weight_decay = 0.1;
  double clip = 1;  // 0: no clipping
  double loss_scale = 1;
  std::string numerics = "exact";

  // FP8.
  std::string fp8 = "off";
  std::string fp8_format = "auto";
  std::string fp8_scales = "auto";
  int64_t fp8_block = 128;
  int64_t fp8_margin = 0;
  int64_t fp8_history = 16;
  std::string fp8_algorithm = "max";
  int64_t bf16_first_layers = 0;
  int64_t bf16_last_layers = 0;
  bool te_scaling = false;
  bool fp8_weight_cache = true;

  // Layout.
  int64_t tp = 1;
  int64_t pp = 1;
  int64_t dp = 1;
  int64_t vpp = 1;
  bool sp = false;
  bool sp_fp8_gather = true;
  Selection overlap;
  int64_t bucket_size = 16384;
  bool dist_opt = false;
  bool fp8_param_gather = false;

  // Memory.
  std::string recompute = "off";
  Selection offload;
  double stream_delay = 0;  // milliseconds

  // Between steps.
  int64_t eval_at = 0;
  bool eval_first = false;
  int64_t save_at = 0;
  int64_t resume_at = 0;
  bool resume_optimizer = true;
  std::string phase = "whole";

  // Inspection.
  bool inspect = false;
  Selection inspect_layers{"on"};
  Selection inspect_tensors{"on"};
  int64_t inspect_start = 1;
  int64_t inspect_end = 0;  // 0: the last step
  int64_t inspect_freq = 1;
  Selection override_layers{"layers"};
  Selection fp8_off_layers;
  Selection fp8_off_gemms;
  Selection current_tensors;
  std::string fake_quant = "off";
  Selection fake_quant_gemms{"on"};
  Selection fake_quant_tensors{"on"};

  // Given by the harness.
  std::string device = "cpu";
  std::string transport = "threads";
  std::string scratch;
  int64_t perturb = 0;
  std::vector<int64_t> capture;

  int64_t ranks() const { return tp * pp * dp; }
  int64_t query_groups() const { return kv_heads > 0 ? kv_heads : heads; }
  int64_t ffn_size() const { return ffn > 0 ? ffn : 4 * hidden; }
  int64_t microbatches() const { return global_batch / (micro_batch * dp); }  // of one rank
  int64_t tokens() const { return micro_batch * seq; }                        // of one microbatch
  bool exact() const { return numerics == "exact"; }
  bool sequence_parallel() const { return sp && tp > 1; }
};

// Keys that are missing keep their defaults. Keys that are not the trainer's are the harness's.
Config parse_config(const nlohmann::json& object);

nlohmann::json describe(const Config& config);

// Throws, with the remedy, if the trainer cannot run `config`.
void validate(const Config& config);

}  // namespace reference
