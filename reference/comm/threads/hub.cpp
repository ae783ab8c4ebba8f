#include "comm/threads/hub.h"

#include "base/error.h"

namespace reference {

std::shared_ptr<Meeting> Hub::arrive(const std::string& place, int64_t turn, size_t seat,
                                     size_t seats, Arrival arrival, const Combine& combine) {
  std::unique_lock lock(mutex_);
  if (aborted_) throw Aborted();
  const auto slot = open_.try_emplace({place, turn}).first;
  if (!slot->second)
    slot->second = std::make_shared<Meeting>(Meeting{place, std::vector<Arrival>(seats)});
  std::shared_ptr<Meeting> meeting = slot->second;
  for (const Arrival& other : meeting->arrivals) {
    if (other.rank < 0 || other.call == arrival.call) continue;
    fail("mismatched calls in ", place, ": rank ", other.rank, " has ", other.call, ", but rank ",
         arrival.rank, " has ", arrival.call);
  }
  meeting->arrivals[seat] = std::move(arrival);
  if (++meeting->arrived < seats) return meeting;

  open_.erase(slot);
  lock.unlock();
  meeting->result = combine(meeting->arrivals);
  lock.lock();
  meeting->done = true;
  for (const Arrival& member : meeting->arrivals) {
    RankState& state = ranks_[member.rank];
    if (state.awaited == meeting.get()) state.wake.notify_one();
  }
  return meeting;
}

void Hub::await(int rank, const Meeting& meeting) {
  std::unique_lock lock(mutex_);
  if (meeting.done) return;
  RankState& state = ranks_[rank];
  state.awaited = &meeting;
  try {
    if (!aborted_) expect_progress();
  } catch (...) {
    state.awaited = nullptr;
    throw;
  }
  state.wake.wait(lock, [&] { return meeting.done || aborted_; });
  state.awaited = nullptr;
  if (!meeting.done) throw Aborted();
}

void Hub::leave(int rank) {
  const std::lock_guard lock(mutex_);
  ranks_[rank].left = true;
  if (!aborted_) expect_progress();
}

void Hub::abort() {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  for (RankState& state : ranks_) state.wake.notify_one();
}

void Hub::expect_progress() const {
  bool any_waits = false;
  for (const RankState& state : ranks_) {
    if (state.left) continue;
    if (!state.awaited || state.awaited->done) return;
    any_waits = true;
  }
  if (!any_waits) return;
  std::string report;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    report += concat(rank == 0 ? "" : "; ", "rank ", rank);
    if (ranks_[rank].left) {
      report += " has finished";
      continue;
    }
    const Meeting& meeting = *ranks_[rank].awaited;
    for (const Arrival& arrival : meeting.arrivals) {
      if (arrival.rank == rank)
        report += concat(" waits in ", meeting.place, " for ", arrival.call);
    }
  }
  fail("deadlock: ", report);
}

}  // namespace reference
