#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "comm/transport.h"

namespace reference {

// What one rank brings to a meeting.
struct Arrival {
  int rank = -1;
  std::string call;  // must be the same for all; it names the operation, the label and the shape
  Tensor data;
};

// One collective or one message.
struct Meeting {
  std::string place;
  std::vector<Arrival> arrivals;  // by seat
  size_t arrived = 0;
  bool done = false;
  Tensor result;
};

// Where the thread ranks of one run meet. It sees every wait, so it needs no timeout to find a
// deadlock.
class Hub {
 public:
  using Combine = std::function<Tensor(const std::vector<Arrival>&)>;

  explicit Hub(int ranks) : ranks_(ranks) {}

  // Takes seat `seat` of `seats` in the `turn`-th meeting at `place`. Never blocks. The last to
  // arrive computes the result. Throws if the call is not that of those already there.
  std::shared_ptr<Meeting> arrive(const std::string& place, int64_t turn, size_t seat, size_t seats,
                                  Arrival arrival, const Combine& combine);

  // Blocks until the meeting has its result. Throws if no rank can go on.
  void await(int rank, const Meeting& meeting);

  // `rank` will arrive nowhere any more. Throws if that leaves the others stuck.
  void leave(int rank);

  // Makes every wait throw Aborted.
  void abort();

 private:
  struct RankState {
    const Meeting* awaited = nullptr;
    bool left = false;
    std::condition_variable wake;
  };

  void expect_progress() const;

  std::mutex mutex_;
  std::vector<RankState> ranks_;
  std::map<std::pair<std::string, int64_t>, std::shared_ptr<Meeting>> open_;
  bool aborted_ = false;
};

}  // namespace reference
