// Claims that hold against other fp8check processes on this machine, and end with their owner.
#pragma once

#include <string>

#include "harness/base/environment.h"

namespace fp8check {

// $FP8CHECK_LOCK_DIR, or one folder for all users of the machine.
Path lock_folder(const Environment& environment);

// Holds the lock on `file` while it is open; closed if another holds it.
Descriptor try_lock(const Path& file);

struct PortLease {
  int port = 0;
  Descriptor lock;
};

// A port that is free now. It is below the range from which the kernel serves outgoing connections,
// so none of those takes it before the trainer binds it.
PortLease lease_port(const Path& locks);

}  // namespace fp8check
