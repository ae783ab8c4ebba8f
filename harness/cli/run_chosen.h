// From the flags to finished results: the course that `run` and `golden` share.
#pragma once

#include "harness/cli/run_flags.h"

namespace fp8check {

struct Chosen {
  Listing listing;  // this shard's cases
  Shard shard;
  std::set<const CaseFile*> compared_in_other_shards;
};

Chosen choose_cases(const RunFlags& flags, const RunOptions& options, const Host& host);

struct Finished {
  Results results;
  Path folder;
};

// Plans and runs the chosen cases in the folder that the flags name, with progress on the terminal.
Finished run_chosen(const Chosen& chosen, const RunFlags& flags, RunOptions options,
                    const Host& host, const Invocation& invocation);

}  // namespace fp8check
