// What a run left behind, over all its ranks and phases. docs/record.md describes the files.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/record/gemm_line.h"
#include "harness/record/mapped_file.h"
#include "harness/record/metrics.h"
#include "harness/record/tensor.h"
#include "harness/record/update_line.h"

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
  std::set<int> skipped;
  Metrics metrics;
  Metrics evaluations;
  std::map<std::string, int64_t> features;
  std::map<int, std::set<std::pair<std::string, Role>>> sent;  // (name, role) by step
  std::vector<StatedError> errors;
  std::string unsupported;
  std::string damage;  // the error at the line where reading stopped
};

struct PhaseRecord {
  std::map<int, RankRecord> ranks;  // empty where a reader stands in for the record
  std::set<int> steps;
  std::set<int> skipped;  // those of `steps` whose update loss scaling skipped
  Metrics metrics;
  Metrics evaluations;
  std::map<int, std::vector<RankUpdate>> updates;  // by step, then rank
  std::string damage;                              // why the reader failed
};

// One entry of a `scales` line.
struct QuantizerEntry {
  // What the amax was taken over.
  enum class Source : uint8_t {
    kValues,   // that were cast in this step
    kDecoded,  // the codes times `scale_inv`
    kCarried,  // also the casts of the step before that came after its last update
  };

  int step = 0;
  int turn = 0;  // from 0, among this rank's entries in the step
  int rank = 0;
  uint32_t group = 0;  // a hash of its name
  uint32_t ranks = 0;  // a hash of those over which the trainer says that it reduced the amax
  float amax = 0;
  float scale = 0;
  bool has_scale = false;
  Dtype format = Dtype::kE4M3;
  Source source = Source::kValues;
};

using QuantizerEntries = std::vector<QuantizerEntry>;  // by step, then turn, then rank

struct StatedStatistics {
  TensorKey tensor;
  int rank = 0;
  Dtype via = Dtype::kF32;
  Tile block{1, 32};
  Dtype computed_in = Dtype::kF32;
  std::set<int> ranks;  // whose microbatches count; empty for all
  std::map<std::string, double> values;
};

// One sample that a rank gave its model.
struct ReadSample {
  int rank = 0;
  int64_t size = 0;  // in elements
  uint64_t digest = 0;
};

// Where phases repeat a step, the pooled fields hold the later phase's.
struct Record {
  std::vector<PhaseRecord> phases;
  bool from_reader = false;  // a log or TensorBoard stood in for the record

  Metrics metrics;
  Metrics evaluations;
  std::set<int> skipped;
  std::map<int, int> microbatches;  // in the global batch, by step, where a line states them
  std::map<int, std::vector<ReadSample>> samples;  // by step, from `samples` lines
  std::map<TensorKey, Tensor> tensors;
  std::map<std::string, QuantizerEntries> quantizers;
  std::vector<StatedStatistics> statistics;
  std::vector<GemmSample> gemms;
  // The module of each tensor's name, and the place of each name and module in the forward pass.
  std::map<std::string, std::string> modules;
  std::map<std::string, double> order;
  Json environment = Json::object();
  Strings notes;
  std::vector<std::shared_ptr<const MappedFile>> files;  // that the tensors point into

  // Null also where the tensor has a gap, and so cannot be read.
  const Tensor* whole_tensor(const TensorKey& key) const;
  // The master after that step's update, from either role that can hold it.
  const Tensor* master_after(int step, const std::string& name) const;
  // Also of a quantizer, and of a tensor that the record lacks.
  Description describe(const TensorKey& key) const;
  // Whether it belongs to the backward pass of a skipped step.
  bool overflowed(const TensorKey& key) const;
  // Whether a correct trainer may record an infinity or NaN in this tensor.
  bool excuses_non_finite(const TensorKey& key, const Tensor& tensor) const;
  std::set<int> captured_steps() const;
  // In that step's global batch: as stated, or else as many as its tensors show.
  std::optional<int> microbatch_count(int step) const;
  // The first step that was not skipped: up to it, the weights are the first ones.
  int first_update() const;
  // The first step that only one of the two skipped; INT32_MAX if there is none.
  int first_other_skip(const Record& other) const;
  // Adds the phases of `later`, and pools their metrics.
  void append(Record later);
};

// The record of one phase. Bad content is kept as a rank's `damage`, and never thrown.
Record read_record(const Path& folder);
bool holds_record(const Path& folder);

}  // namespace fp8check
