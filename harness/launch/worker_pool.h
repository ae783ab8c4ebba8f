// Warm workers: long-lived processes that run one trainer process's work after another, so that
// libraries load once. See docs/trainers.md for the protocol.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "harness/launch/process.h"

namespace fp8check {

// `python -m fp8check.worker`. It forks a keeper and a process for each request, at any time, so
// one import serves all ranks and runs, and outlives their failures. For several threads.
class ForkingWorker {
 public:
  static bool is_started_by(const ProcessSpec& spec);

  ForkingWorker(ForkServer& fork_server, const ProcessSpec& spec)
      : process_(fork_server, spec, true) {}

  // The new process waits for its request on its link.
  std::unique_ptr<Process> fork() const { return std::make_unique<Process>(process_.channel()); }
  bool is_alive() const;
  // Takes what the worker itself has printed.
  void pump(const OutputSink& sink);
  // Until its imports are done, nothing else can end a process that was asked for. Says how the
  // worker ended, if it never was ready.
  std::optional<KeeperReport> end_unless_ready(const OutputSink& sink);

 private:
  std::mutex mutex_;
  Process process_;
};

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
  // The one for this spec and rank, which is started if need be.
  std::shared_ptr<ForkingWorker> share(const ProcessSpec& spec, int rank);
  void clear();

 private:
  struct Idle {
    ProcessSpec spec;
    std::unique_ptr<Process> process;
  };

  struct Shared {
    ProcessSpec spec;
    int copy;
    std::shared_ptr<ForkingWorker> worker;
  };

  std::shared_ptr<ForkServer> fork_server_;
  size_t capacity_;
  std::mutex mutex_;
  std::list<Idle> idle_;
  std::list<Shared> shared_;  // the last used comes first
};

}  // namespace fp8check
