// Starts keepers. A fork costs time in proportion to the parent's memory, which grows with the
// number of cases, so keepers are forked from a process that was set aside while the harness was
// small. That process also clears up after a keeper or a harness that is killed.
#pragma once

#include <sys/types.h>

#include <mutex>

#include "harness/base/files.h"
#include "harness/base/text.h"

namespace fp8check {

// Stands in a run's folder for as long as what the trainer wrote there may hold a secret.
inline constexpr const char* kUnscrubbedMark = ".unscrubbed";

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

// One message of one byte, with at most four descriptors.
bool send_descriptors(int socket, const std::vector<int>& descriptors);

class ForkServer {
 public:
  // Sets the process aside. If it dies, the next keeper gets a new one.
  ForkServer() { start(); }
  // Waits until every keeper has ended.
  ~ForkServer();
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;

  // From any thread. The keeper is no child of the caller: it is gone when its link closes.
  void start_keeper(const KeeperRequest& request);
  // Marks a run's folder. If the mark is still there once the harness and every trainer are gone,
  // the configs and what the trainer wrote are deleted.
  void guard_unscrubbed(const Path& folder);

 private:
  void start();
  void send(const std::vector<int>& descriptors);

  std::mutex mutex_;
  pid_t pid_ = -1;
  Descriptor socket_;
};

}  // namespace fp8check
