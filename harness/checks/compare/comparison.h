// Compares a run with another, or with a golden. `baseline`, `twin`, `golden` and the command
// `compare` differ only in the other side and in the limits.
#pragma once

#include <string>

#include "harness/checks/compare/divergence.h"
#include "harness/checks/compare/limits.h"
#include "harness/checks/compare/summary.h"
#include "harness/checks/findings.h"

namespace fp8check {

// What happens to a value that only one side has.
enum class Unmatched {
  kFails,     // both ran the same steps, and report alike
  kOursPass,  // theirs may be sparse or older, but all of it must be matched
  kAllPass,
};

class Comparison {
 public:
  // `other` names that side in messages: "baseline".
  Comparison(std::string other, const Limits& limits, Findings& findings)
      : other_(std::move(other)), limits_(limits), findings_(findings) {}

  void metrics(const Metrics& ours, const Metrics& theirs, Unmatched unmatched);
  void evaluations(const Metrics& ours, const Metrics& theirs, Unmatched unmatched);
  // With their amaxes and statistics.
  void tensors(const Record& ours, const Record& theirs);
  // All of the above. Evaluations count only where both have them: a baseline may have none.
  void records(const Record& ours, const Record& theirs);
  // Ours must have all of theirs, and no further tensor at a step and in a role that they have.
  void summaries(const TensorSummaries& ours, const TensorSummaries& theirs);

  int64_t compared() const { return compared_; }
  // Fails a comparison that compared nothing; after any failure, draws the map of divergence.
  void conclude(Json& evidence);

 private:
  void series(const std::string& label, const Readings& ours, const Readings& theirs,
              const Limit& limit);
  void summary(const TensorKey& key, const TensorSummary& ours, const TensorSummary& theirs,
               double size);
  void pieces(const Record& ours, const Record& theirs);
  void values(const TensorKey& key, const Tensor& ours, const Tensor& theirs, double size);
  void distance(const TensorKey& key, const Tensor& ours, const Tensor& theirs);
  void codes(const TensorKey& key, const Tensor& ours, const Tensor& theirs);
  void updates(const Record& ours, const Record& theirs);
  void quantizers(const Record& ours, const Record& theirs);
  void statistics(const Record& ours, const Record& theirs);
  void one_sided(const TensorKey& key, bool ours);
  void plot(const TensorKey& key, double error, double limit);
  std::string with_hint(const std::string& message) const;

  std::string other_;
  const Limits& limits_;
  Findings& findings_;
  int64_t compared_ = 0;
  DivergenceMap divergence_;
};

}  // namespace fp8check
