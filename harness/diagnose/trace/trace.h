// The `trace` lines of one step: what went in and out of each module. See docs/debugging.md.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/record/record.h"
#include "harness/record/safetensors.h"

namespace fp8check {

enum class Port : uint8_t { kInput, kOutput, kGradOutput, kGradInput };

struct PortKey {
  std::string module;  // empty for the whole model
  Port port = Port::kInput;
  int index = 0;  // among the module's arguments or results
  bool recomputed = false;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees the 0 of the implicit comparison
  auto operator<=>(const PortKey&) const = default;
  bool is_gradient() const { return port >= Port::kGradOutput; }
  // Whether the module made it.
  bool is_result() const { return port == Port::kOutput || port == Port::kGradInput; }
};

// What one rank held in one call.
struct TracedPiece {
  int rank = 0;
  int chunk = 0;
  int64_t call = 0;
  int64_t every = 1;  // of so many tokens, one was kept
  StoredArray values;
  const uint8_t* ids = nullptr;  // I64 [rows, 2], where the trainer knows them
  std::string called_at;
  std::string defined_at;

  int64_t width() const { return values.shape.back(); }
};

struct TracedPort {
  int64_t time = INT64_MAX;  // of its first piece on any rank
  std::vector<TracedPiece> pieces;

  std::set<int> ranks() const;
};

// A weight's gradient as the ranks computed it, before any reduction.
struct TracedWeight {
  struct Box {
    Extents offset;
    StoredArray values;
  };

  std::string module;
  Extents shape;
  std::vector<Box> boxes;
};

struct Trace {
  std::map<PortKey, TracedPort> ports;
  std::map<std::string, TracedWeight> weights;
  std::vector<std::shared_ptr<const MappedFile>> files;  // that the arrays point into

  // Modules that several pipeline stages each hold a part of, so that their inputs and outputs are
  // not those of the whole module.
  std::set<std::string> cut_modules() const;
};

// Whether `module` lies within `outer`, and is not that itself.
bool lies_within(const std::string& module, const std::string& outer);

// Of the ranks 0 to `ranks` - 1. InputError for a bad line.
Trace read_trace(const Path& folder, int ranks, int step);

}  // namespace fp8check
