// The goldens of Megatron-LM and Megatron-Bridge.
#pragma once

#include "harness/base/json.h"
#include "harness/record/metrics.h"

namespace fp8check {

struct PeerGolden {
  std::string kind;
  Metrics metrics;
  // Metrics of a legacy golden whose list skipped steps, so that their own steps are unknown.
  std::vector<std::string> misaligned;
};

// InputError at `where` for one that is empty, or is not of training.
PeerGolden parse_peer_golden(const Json& json, const Location& where);
PeerGolden read_peer_golden(const Path& path);

}  // namespace fp8check
