#pragma once

#include <optional>

#include "harness/base/files.h"

namespace fp8check {

// Finds a hang from missing heartbeats. Times are seconds since the launch.
class StallWatch {
 public:
  // `limit` is the case file's `stall`: 0 for off, absent to go by the run's own pace.
  explicit StallWatch(std::optional<double> limit) : limit_(limit) {}

  // `progress` grows with each heartbeat. Nothing is a stall before the run has `trained` a step,
  // unless a limit was stated. Returns how long the silence has lasted, if that is too long.
  std::optional<double> observe(uint64_t progress, bool trained, double now);

 private:
  std::optional<double> limit_;
  uint64_t progress_ = 0;
  double last_beat_ = 0;
  double longest_silence_ = 0;
};

struct RecordProgress {
  uint64_t bytes = 0;
  bool trained = false;
};

// Of the ranks' records in `out`. Once `before` has trained, only sizes are read.
RecordProgress record_progress(const Path& out, const RecordProgress& before);

}  // namespace fp8check
