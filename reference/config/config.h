#pragma once

#include <nlohmann/json.hpp>

#include "config/options.h"

namespace reference {

// One resolved case: the options that options.toml declares, and what follows from them.
struct Config : Options {
  int64_t ranks() const { return tp * cp * pp * dp; }
  int64_t query_groups() const { return kv_heads > 0 ? kv_heads : heads; }
  int64_t ffn_size() const { return ffn > 0 ? ffn : 4 * hidden; }
  int64_t microbatches() const { return global_batch / (micro_batch * dp); }  // of one rank
  int64_t tokens() const { return micro_batch * seq; }                        // of one microbatch
  int64_t own_seq() const { return seq / cp; }  // a context-parallel rank's share of a sample
  int64_t own_experts() const { return experts / ep; }
  int64_t last_step() const { return phase == Phase::kSave ? resume_at : steps; }  // of this launch
  bool exact() const { return numerics == NumericsKind::kExact; }
  bool captures(int64_t step) const;
};

// Missing keys keep their defaults, and so do idle ones. Throws, with the remedy, for an unknown
// key and if the trainer cannot run the case.
Config parse_config(const nlohmann::json& object);

nlohmann::json describe(const Options& options);

}  // namespace reference
