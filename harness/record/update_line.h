// A record's `update` lines: what one rank's optimizer did in one step, on sampled elements.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/record/safetensors.h"

namespace fp8check {

// Weights that share the optimizer's settings.
struct OptimizerGroup {
  // They have no gradient in this step.
  bool is_frozen() const { return algorithm == "frozen"; }

  std::string algorithm;
  std::map<std::string, double> settings;  // `lr`, `beta1` and so on; a switch is 0 or 1
  std::optional<int64_t> count;            // of updates before this one
  std::shared_ptr<const Strings> names;    // shared with the step before, where they are the same
};

struct UpdateSample {
  const OptimizerGroup* group = nullptr;
  const std::string* name = nullptr;
  int64_t index = 0;  // in the global tensor
  double master = 0;
  double updated = 0;
  std::optional<double> grad;     // before clipping
  std::optional<double> applied;  // after it
};

class RankUpdate {
 public:
  // InputError for a bad line. `previous` is the line before it, if any.
  RankUpdate(const Fields& line, const StoredArray& table, int of_rank, const RankUpdate* previous);

  int64_t sample_count() const { return rows_; }
  UpdateSample sample(int64_t row) const;
  // Of any column, such as the state `adam_m` before the update. Absent where it was left out.
  std::optional<double> value(int64_t row, std::string_view column) const;
  // In which the trainer keeps `master` or a state, if the line says so.
  std::optional<Dtype> dtype_of(std::string_view column) const;

  int rank = 0;
  std::optional<double> clip;  // the largest norm; absent if nothing clips
  std::vector<OptimizerGroup> groups;

 private:
  void read_groups(const Fields& line, const RankUpdate* previous);
  void require_valid_rows(const Fields& line) const;

  Strings columns_;
  std::map<std::string, Dtype, std::less<>> dtypes_;
  const uint8_t* table_ = nullptr;  // F64 [rows_, columns_]
  int64_t rows_ = 0;
};

// The elements that are sampled of a tensor with `count`, ascending.
std::vector<int64_t> sampled_indices(int64_t count);

}  // namespace fp8check
