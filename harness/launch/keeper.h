// A keeper is a small process between the harness and a command. It adopts everything that the
// command starts, even what leaves its process group, and ends all of it when the command ends or
// the harness goes away.
#pragma once

#include <cstdint>

namespace fp8check {

struct KeeperOrders {
  const char* program;
  char* const* arguments;
  char* const* variables;
  const char* cwd;
  int output;   // becomes the command's stdout and stderr
  int channel;  // becomes its descriptor 3, or is -1
  int link;     // a socket to the harness: a byte asks for SIGTERM, and its closing for SIGKILL
};

// Sent over the link, once.
struct KeeperReport {
  int start_error = 0;  // errno, if the command could not be started
  int wait_status = 0;
  int64_t ended_at = 0;  // by monotonic_now()
};

// These are for the child of a fork, and use only functions that are safe there.

[[noreturn]] void become_keeper(const KeeperOrders& orders);
void send_keeper_report(int link, int start_error, int wait_status = 0);
}  // namespace fp8check
