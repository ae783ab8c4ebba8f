// Warm workers: long-lived processes that run one trainer process's work after another, so that
// libraries load once. See docs/trainers.md for the protocol.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "harness/launch/process.h"

namespace fp8check {

// May be used from several threads.
class WorkerPool {
 public:
  // Past `capacity` idle workers, the one that has waited longest is ended.
  WorkerPool(std::shared_ptr<ForkServer> fork_server, size_t capacity)
      : fork_server_(std::move(fork_server)), capacity_(capacity) {}
  ~WorkerPool() { clear(); }

  // An idle worker that was started with this spec, or else a new one.
  std::unique_ptr<Process> take(const ProcessSpec& spec);
  void put_back(const ProcessSpec& spec, std::unique_ptr<Process> worker);
  void clear();

 private:
  struct Idle {
    ProcessSpec spec;
    std::unique_ptr<Process> process;
  };

  std::shared_ptr<ForkServer> fork_server_;
  size_t capacity_;
  std::mutex mutex_;
  std::list<Idle> idle_;
};

}  // namespace fp8check
