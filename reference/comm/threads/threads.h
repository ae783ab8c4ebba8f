#pragma once

#include <functional>

#include "base/error.h"
#include "comm/transport.h"

namespace reference {

// Runs `body` once for each rank, in threads of this process. If one throws, the rest are stopped
// and RankError is thrown.
//
// The transport is strict. Sums go in rank order. Mismatched calls and deadlocks are errors. The
// output of an overlapped call is NaN until it is awaited, and it is an error to change an input
// in flight or never to wait. On a GPU all ranks share one stream, which orders their kernels.
void run_thread_ranks(int ranks, const std::function<void(Transport&)>& body);

}  // namespace reference
