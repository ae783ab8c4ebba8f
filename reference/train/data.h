#pragma once

#include <string>
#include <vector>

#include "base/random.h"
#include "model/pass.h"

namespace reference {

// Samples as a function of seed and number, so that a resumed run needs no state of the data.
// They are windows of a text file's bytes, or synthetic: mostly a fixed function of the last token.
class Dataset {
 public:
  // `split` names the stream of samples.
  Dataset(const Config& config, const std::string& split);

  // The step's global batch is cut into microbatches, which are dealt to the DP ranks in turn. So
  // no microbatch's content depends on the number of ranks.
  std::vector<Microbatch> microbatches(Rank& rank, int64_t step) const;

  // seq + 1 tokens.
  std::vector<int64_t> sample(int64_t number) const;

  // How many of the sample's targets, from the first, are not masked.
  int64_t length(int64_t number) const;

  // Of each of the sample's inputs, in its document.
  std::vector<int64_t> positions(int64_t number) const;

 private:
  // A step's global batch, sample after sample.
  struct Batch {
    std::vector<int64_t> inputs;
    std::vector<int64_t> targets;
    std::vector<double> counts;  // 1 for each target that counts in the loss
  };

  Batch drawn(int64_t step) const;
  Batch replayed(int64_t step) const;

  const Config& config_;
  Random tokens_;
  Random lengths_;
  Random documents_;
  std::string text_;
};

}  // namespace reference
