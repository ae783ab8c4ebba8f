// What the end of a log says about a crash.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fp8check {

struct Crash {
  std::string summary;      // such as "ValueError: bad shape"
  std::string frame;        // the innermost: "train.py:12 in step"; may be empty
  std::string signature;    // equal for equal crashes, whatever the rank, sizes and folders
  std::optional<int> rank;  // where the log names it
  bool secondary = false;   // it only follows from another rank's end
};

// Knows Python's tracebacks, C++'s uncaught exceptions, torchrun's summary, and lines such as
// "program: rank 3: cause". A crash that is not secondary is preferred.
std::optional<Crash> find_crash(std::string_view log);

// `text` with each number replaced by N, and each absolute path or path in a run's folder by PATH.
std::string without_numbers(std::string_view text);

}  // namespace fp8check
