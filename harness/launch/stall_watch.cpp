#include "harness/launch/stall_watch.h"

#include <algorithm>

namespace fp8check {

std::optional<double> StallWatch::observe(uint64_t progress, bool trained, double now) {
  constexpr double kShortestStall = 30;
  constexpr double kSlowdownAllowed = 10;
  const double silence = now - last_beat_;
  if (progress != progress_) {
    progress_ = progress;
    last_beat_ = now;
    longest_silence_ = std::max(longest_silence_, silence);
    return std::nullopt;
  }
  const bool armed = limit_ ? *limit_ > 0 && progress > 0 : trained;
  const double limit =
      limit_.value_or(std::max(kShortestStall, kSlowdownAllowed * longest_silence_));
  return armed && silence > limit ? std::optional(silence) : std::nullopt;
}

RecordProgress record_progress(const Path& out, const RecordProgress& before) {
  constexpr size_t kSearched = 1 << 20;
  RecordProgress progress{.trained = before.trained};
  std::error_code gone;
  for (const auto& entry : std::filesystem::directory_iterator(out, gone)) {
    if (entry.path().extension() != ".jsonl") continue;
    const uintmax_t size = entry.file_size(gone);
    if (gone) continue;
    progress.bytes += size;
    progress.trained = progress.trained ||
                       read_tail(entry.path(), kSearched).find("\"step\"") != std::string::npos;
  }
  return progress;
}

}  // namespace fp8check
