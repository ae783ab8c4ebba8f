#include "harness/launch/worker_pool.h"

#include <sys/socket.h>

#include <algorithm>

namespace fp8check {

bool ForkingWorker::is_started_by(const ProcessSpec& spec) {
  return is_in(std::string("fp8check.worker"), spec.arguments);
}

bool ForkingWorker::is_alive() const {
  pollfd channel{process_.channel(), POLLRDHUP, 0};
  return channel.fd >= 0 && poll(&channel, 1, 0) <= 0;
}

void ForkingWorker::pump(const OutputSink& sink) {
  const std::lock_guard lock(mutex_);
  process_.drain(sink);
}

std::optional<KeeperReport> ForkingWorker::end_unless_ready(const OutputSink& sink) {
  const std::lock_guard lock(mutex_);
  char greeting = 0;
  if (recv(process_.channel(), &greeting, 1, MSG_PEEK | MSG_DONTWAIT) > 0) return std::nullopt;
  process_.kill();
  while (!process_.gone()) {
    std::vector<pollfd> events;
    process_.add_events(events);
    poll(events.data(), events.size(), -1);
    process_.pump(sink);
  }
  return process_.report();
}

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

std::shared_ptr<ForkingWorker> WorkerPool::share(const ProcessSpec& spec, int rank) {
  // Forks share Python's hash seed. With one seed, no two ranks would order a set differently.
  const auto seed = spec.variables.find("PYTHONHASHSEED");
  const int copy = seed != spec.variables.end() && parse_integer(seed->second) ? 0 : rank % 2;
  std::list<Shared> surplus;  // ends outside the lock, and only once no task uses it
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(
      shared_, [&](const Shared& each) { return each.copy == copy && each.spec == spec; });
  const bool is_alive = found != shared_.end() && found->worker->is_alive();
  if (found != shared_.end()) {
    std::list<Shared>& to = is_alive ? shared_ : surplus;
    to.splice(to.begin(), shared_, found);
  }
  if (!is_alive)
    shared_.push_front({spec, copy, std::make_shared<ForkingWorker>(*fork_server_, spec)});
  if (shared_.size() > capacity_) surplus.splice(surplus.end(), shared_, std::prev(shared_.end()));
  return shared_.front().worker;
}

void WorkerPool::clear() {
  const std::lock_guard lock(mutex_);
  for (const Idle& idle : idle_) idle.process->kill();
  idle_.clear();
  shared_.clear();
}

}  // namespace fp8check
