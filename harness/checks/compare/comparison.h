// Compares a run with another, or with a golden. `baseline`, `twin`, `golden` and the command
// `compare` differ only in the other side and in the limits.
#pragma once

#include <string>

#include "harness/checks/check.h"
#include "harness/checks/compare/difference.h"
#include "harness/checks/compare/divergence.h"
#include "harness/checks/compare/limits.h"
#include "harness/checks/compare/summary.h"
#include "harness/checks/compare/token_rows.h"

namespace fp8check {

// What happens to a value that only one side has.
enum class Unmatched {
  kFails,     // both ran the same steps, and report alike
  kOursPass,  // theirs may be sparse or older, but all of it must be matched
  kAllPass,
};

constexpr const char* kOnlyInExact = "only `exact` and twins compare that";

class Comparison {
 public:
  // `other` names that side in messages: "baseline".
  Comparison(std::string other, const Limits& limits, Findings& findings)
      : other_(std::move(other)), limits_(limits), findings_(findings) {}

  // Before comparing. A gain that is little beyond its limit must then show in these too.
  void take_redraws(std::vector<Redraw> redraws) { redraws_ = std::move(redraws); }

  void metrics(const Metrics& ours, const Metrics& theirs, Unmatched unmatched);
  void evaluations(const Metrics& ours, const Metrics& theirs, Unmatched unmatched);
  // With their amaxes and statistics, and the optimizer's settings.
  void tensors(const Record& ours, const Record& theirs);
  // All of the above. Evaluations count only where both have them: a baseline may have none.
  void records(const Record& ours, const Record& theirs);
  // Ours must have all of theirs, and no further tensor at a step and in a role that they have.
  void summaries(const TensorSummaries& ours, const TensorSummaries& theirs);

  int64_t compared() const { return compared_; }
  // Whether it failed, and might hold within limits from measured noise.
  bool wants_noise() const {
    return !findings_.empty() && limits_.is_provisional() && !is_certain_;
  }
  // Whether it failed only by such gains, and had no redraws.
  bool wants_redraws() const;
  // Fails a comparison that compared nothing; after any failure, draws the map of divergence.
  CheckSummary conclude(Json& evidence);

 private:
  // comparison.cpp
  void series(const std::string& label, const Readings& ours, const Readings& theirs,
              const Limit& limit);
  void named_series(const std::string& prefix, const Metrics& ours, const Metrics& theirs,
                    Unmatched unmatched,
                    std::optional<Limit> (Limits::*limit_of)(const std::string&) const);
  void summary(const TensorKey& key, const TensorSummary& ours, const TensorSummary& theirs,
               double size);
  // Absent for a tensor that is not compared, which the summary then says.
  std::optional<Limit> limit_for(const TensorKey& key);
  void one_sided(const TensorKey& key, bool ours);
  void leave_out(const std::string& what, const std::string& why) { left_out_[why].insert(what); }
  void leave_out_one_sided(const Role& role, bool ours);
  void leave_out_unlimited(const std::string& what, const std::string& name, const char* otherwise);
  void plot(const TensorKey& key, double error, double limit);
  std::string with_hint(const std::string& message) const;
  std::string with_hint(const TensorKey& key, const std::string& message) const;
  std::string compared_text() const;

  // compare_records.cpp
  bool is_comparable(const TensorKey& key, const Record& ours, const Record& theirs);
  void pieces(const Record& ours, const Record& theirs, const RoleSizes& sizes);
  void digests(const TensorKey& key, const WholeTensor& ours, const WholeTensor& theirs);
  void values(const TensorKey& key, const Tensor& ours, const Tensor& theirs, double size);
  void codes(const TensorKey& key, const Tensor& ours, const Tensor& theirs);
  bool had_gradient(const Record& record, const std::string& name) const;
  void standstills(const Record& ours, const Record& theirs);
  void quantizers(const Record& ours, const Record& theirs);
  void statistics(const Record& ours, const Record& theirs);
  void statistic_values(const TensorKey& key, int rank, const std::map<std::string, double>& ours,
                        const std::map<std::string, double>& theirs);

  // compare_gradients.cpp
  void first_gradients(const Record& ours, const Record& theirs);
  void fail_gradient(const TensorKey& key, int rank, double error, double limit,
                     const std::string& message);

  // compare_tokens.cpp
  void token_tensors(const Record& ours, const Record& theirs, const RoleSizes& sizes);
  void token_rows(TensorKey key, const TokenRows& ours, const TokenRows& theirs, double factor,
                  double size);
  // Whether the rows that both have are still to be compared.
  bool unmatched_rows(const TensorKey& key, const TokenRows& ours, const TokenRows& theirs,
                      const RowDifference& found);

  // compare_optimizers.cpp
  void skips(const Record& ours, const Record& theirs);
  void optimizers(const Record& ours, const Record& theirs);

  std::string other_;
  const Limits& limits_;
  Findings& findings_;
  int first_update_ = 1;
  int parted_at_ = INT32_MAX;  // where loss scaling skipped the update of only one side
  std::set<int> captured_by_both_;
  int64_t compared_ = 0;
  bool is_certain_ = false;  // a failure was found that no noise can excuse
  std::set<TensorKey> failed_gradients_;
  std::vector<Redraw> redraws_;
  std::set<std::string> doubtful_gains_;  // the names of the gradients
  std::string gradient_limits_;           // how closely the first gradients were compared
  DivergenceMap divergence_;

  // What was compared, and at which steps.
  std::map<std::string, std::set<int>> metric_steps_;
  std::map<Role, std::set<int>> role_steps_;
  std::set<int> statistic_steps_;
  std::set<int> setting_steps_;
  std::map<std::string, std::set<std::string>> left_out_;  // by the reason
};

}  // namespace fp8check
