// What a run left behind, over all its ranks and phases. docs/record.md describes the files.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/record/mapped_file.h"
#include "harness/record/metrics.h"
#include "harness/record/tensor.h"

namespace fp8check {

constexpr int kRecordVersion = 1;

struct StatedError {
  std::optional<int> step;
  std::string message;
  std::string signature;
};

// One rank's file, less the lines that are pooled in the Record.
struct RankRecord {
  bool ended = false;
  std::vector<int> steps;  // in the order of the lines
  Metrics metrics;
  Metrics evaluations;
  std::map<std::string, int64_t> features;
  std::map<int, std::set<std::pair<std::string, std::string>>> sent;  // (name, role) by step
  std::vector<StatedError> errors;
  std::string unsupported;
  std::string damage;  // the error at the line where reading stopped
};

struct PhaseRecord {
  std::map<int, RankRecord> ranks;  // empty where a reader stands in for the record
  std::set<int> steps;
  Metrics metrics;
  Metrics evaluations;
  std::string damage;  // why the reader failed
};

// One entry of a `scales` line.
struct QuantizerEntry {
  int step = 0;
  int turn = 0;  // from 0, among this rank's entries in the step
  int rank = 0;
  uint32_t group = 0;  // a hash of its name
  float amax = 0;
  float scale = 0;
  bool has_scale = false;
  Dtype format = Dtype::kE4M3;
};

using QuantizerEntries = std::vector<QuantizerEntry>;  // by step, then turn, then rank

struct StatedStatistics {
  TensorKey tensor;
  int rank = 0;
  Dtype via = Dtype::kF32;
  Tile block{1, 32};
  std::map<std::string, double> values;
};

// Where phases repeat a step, the pooled fields hold the later phase's.
struct Record {
  std::vector<PhaseRecord> phases;
  bool from_reader = false;  // a log or TensorBoard stood in for the record

  Metrics metrics;
  Metrics evaluations;
  std::map<TensorKey, Tensor> tensors;
  std::map<std::string, QuantizerEntries> quantizers;
  std::vector<StatedStatistics> statistics;
  std::map<std::string, double> order;  // of tensors in the forward pass
  Json environment = Json::object();
  Strings notes;
  std::vector<std::shared_ptr<const MappedFile>> files;  // that the tensors point into

  // Null also where the tensor has a gap, and so cannot be read.
  const Tensor* whole_tensor(const TensorKey& key) const;
  std::set<int> captured_steps() const;
  // Adds the phases of `later`, and pools their metrics.
  void append(Record later);
};

// The record of one phase. Bad content is kept as a rank's `damage`, and never thrown.
Record read_record(const Path& folder);
bool holds_record(const Path& folder);

// The role that an FP8 role is the cast of: "master" for "fp8_columnwise". Empty for other roles.
std::string source_role(std::string_view role);
// "fp8" for "master", and "gradient_fp8" for "gradient".
std::string cast_role(std::string_view source, bool columnwise);
// Activations and their gradients, in any precision.
bool is_transient_role(std::string_view role);

}  // namespace fp8check
