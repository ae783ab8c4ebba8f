// One trainer process's work, in a process of its own or in a warm worker.
#pragma once

#include <memory>
#include <optional>

#include "harness/launch/bounded_log.h"
#include "harness/launch/outcome.h"
#include "harness/launch/srun_lines.h"
#include "harness/launch/worker_pool.h"

namespace fp8check {

struct TaskSpec {
  std::optional<int> rank;
  Path log;
  bool is_srun = false;
  ProcessSpec process;
  std::optional<ProcessSpec> worker;
  OutputSink tap;  // gets all that the log gets, unscrubbed
};

class Task {
 public:
  // With no pool, or no worker in the spec, it starts cold.
  Task(const TaskSpec& spec, ForkServer& fork_server, WorkerPool* pool, const Secrets& secrets);
  ~Task();
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  void add_events(std::vector<pollfd>& events) const;
  void pump();
  // SIGTERM, or with `hard` SIGKILL. Does nothing to a task that has ended.
  void stop(bool hard);

  // The command has ended; processes that it left may still be dying until the task is `done`.
  const std::optional<KeeperReport>& ending() const { return ending_; }
  bool done() const { return process_ == nullptr; }
  bool failed() const;
  const BoundedLog& log() const { return log_; }
  const TaskSpec& spec() const { return spec_; }
  ProcessOutcome outcome() const;

 private:
  void read_reply();
  void pass_on(std::string_view output);

  const TaskSpec& spec_;
  WorkerPool* pool_;  // null for a cold task
  BoundedLog log_;
  SrunLines srun_lines_;
  std::shared_ptr<ForkingWorker> forked_by_;
  std::unique_ptr<Process> process_;
  std::string reply_;
  bool awaits_reply_ = false;
  bool stopped_ = false;
  std::optional<KeeperReport> ending_;
};

}  // namespace fp8check
