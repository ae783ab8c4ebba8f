#include "harness/launch/worker_pool.h"

namespace fp8check {

std::unique_ptr<Process> WorkerPool::take(const ProcessSpec& spec) {
  {
    const std::lock_guard lock(mutex_);
    for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) {
      if (idle->spec != spec) continue;
      idle->process->pump([](std::string_view) {});  // what it said while idle is no case's output
      if (idle->process->report()) continue;
      std::unique_ptr<Process> worker = std::move(idle->process);
      idle_.erase(idle);
      return worker;
    }
  }
  return std::make_unique<Process>(*fork_server_, spec, true);
}

void WorkerPool::put_back(const ProcessSpec& spec, std::unique_ptr<Process> worker) {
  std::list<Idle> surplus;  // ends outside the lock
  const std::lock_guard lock(mutex_);
  idle_.push_front({spec, std::move(worker)});
  if (idle_.size() > capacity_) surplus.splice(surplus.end(), idle_, std::prev(idle_.end()));
}

void WorkerPool::clear() {
  const std::lock_guard lock(mutex_);
  for (const Idle& idle : idle_) idle.process->kill();
  idle_.clear();
}

}  // namespace fp8check
