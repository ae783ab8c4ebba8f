// Starts keepers. A fork costs time in proportion to the parent's memory, which grows with the
// number of cases, so keepers are forked from a process that was set aside while the harness was
// small.
#pragma once

#include "harness/base/files.h"
#include "harness/base/text.h"

namespace fp8check {

// Sets that process aside now. Otherwise the first keeper does, as does the first after its death.
void open_nursery();

// As in KeeperOrders. The descriptors stay the caller's to close.
struct KeeperRequest {
  Path program;
  Path cwd;
  Strings arguments;
  Strings variables;  // NAME=VALUE
  int output = -1;
  int channel = -1;
  int link = -1;
};

// From any thread. The keeper is no child of the caller: it is gone when its link closes.
void start_keeper(const KeeperRequest& request);

}  // namespace fp8check
