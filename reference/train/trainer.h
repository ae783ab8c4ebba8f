#pragma once

#include <deque>

#include "inspect/statistics.h"
#include "model/chunk.h"
#include "optim/gradients.h"
#include "optim/masters.h"
#include "optim/weights.h"
#include "parallel/pipeline.h"
#include "train/capture.h"
#include "train/data.h"
#include "train/gemm_log.h"
#include "train/scale_log.h"
#include "train/trace.h"
#include "train/update_log.h"

namespace reference {

// One rank's training loop.
class Trainer {
 public:
  Trainer(Rank& rank, Transport& transport, Record& record);

  void run();

 private:
  void train_step(int64_t step);
  void update(double norm);
  void evaluate(int64_t step);
  void save(int64_t step);
  int64_t resume();  // returns the step that was saved

  // Returns this rank's share of the loss, as a float64 scalar.
  Tensor run_microbatches(Pipeline& pipeline, const std::vector<Microbatch>& batches,
                          PassMode mode);

  void write_statistics(int64_t step);
  double reported(double value) const;

  Rank& rank_;
  const Config& config_;
  Transport& transport_;
  Record& record_;
  ModelState model_;
  std::deque<Chunk> chunks_;
  BucketLayout layout_;
  Gradients gradients_;
  Masters masters_;
  Weights weights_;
  Pipeline pipeline_;
  Dataset data_;
  Capture capture_;
  Trace trace_;
  GemmLog gemm_log_;
  ScaleLog scale_log_;
  UpdateLog update_log_;
  Statistics statistics_;
};

}  // namespace reference
