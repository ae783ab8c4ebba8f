#include "comm/threads/threads.h"

#include <sched.h>

#include <array>
#include <cstring>
#include <optional>
#include <thread>

#include "base/error.h"
#include "comm/threads/hub.h"

namespace reference {
namespace {

class ThreadTransport : public Transport {
 public:
  ThreadTransport(Hub& hub, int rank) : hub_(hub), rank_(rank) {}

  int rank() const override { return rank_; }
  Hub& hub() { return hub_; }

  std::unique_ptr<Communicator> connect(const std::string& name,
                                        const std::vector<int>& ranks) override;

  void note_started(const std::string& call) { ++in_flight_[call]; }
  void note_awaited(const std::string& call) { --in_flight_[call]; }

  void expect_unchanged(const Tensor& now, const Tensor& before, const std::string& call) {
    if (!now.is_cpu()) {
      changed_.emplace_back(call, at::ne(bytes_of(now), bytes_of(before)).any());
    } else if (std::memcmp(now.const_data_ptr(), before.const_data_ptr(), now.nbytes()) != 0) {
      report_change(call);
    }
  }

  void check() override {
    std::vector<Tensor> flags;
    flags.reserve(changed_.size());
    for (const auto& [call, flag] : changed_) flags.push_back(flag);
    if (!flags.empty() && at::stack(flags).any().item<bool>()) {
      for (const auto& [call, flag] : changed_) {
        if (flag.item<bool>()) report_change(call);
      }
    }
    changed_.clear();
  }

  void finish() override {
    check();
    for (const auto& [call, count] : in_flight_) {
      if (count > 0) fail(call, " was never awaited");
    }
  }

 private:
  [[noreturn]] static void report_change(const std::string& call) {
    fail("a buffer of ", call, " was changed in flight");
  }

  Hub& hub_;
  int rank_;
  std::map<std::string, int> in_flight_;
  std::vector<std::pair<std::string, Tensor>> changed_;  // flags that are still on the GPU
};

// One rank's part in some meetings.
class ThreadWork : public Work {
 public:
  ThreadWork(ThreadTransport& transport, bool overlapped)
      : transport_(transport), overlapped_(overlapped) {}

  struct Part {
    std::string call;
    Tensor input;       // undefined for a receive
    Tensor output;      // undefined for a send
    int64_t start = 0;  // of the output, in the meeting's flat result
    std::shared_ptr<Meeting> meeting;
    std::vector<std::pair<Tensor, Tensor>> watched;  // buffers, and what they must still hold
  };

  // Returns the input as it was at this moment.
  Tensor open(Part& part) {
    Tensor data = part.input.defined() ? dense::flat(part.input) : Tensor();
    if (!overlapped_) return data;
    transport_.note_started(part.call);
    if (data.defined()) data = dense::clone(data);
    if (part.output.defined()) {
      poison(part.output);
      part.watched.emplace_back(part.output, dense::clone(part.output));
    }
    if (data.defined() && !part.input.is_same(part.output))
      part.watched.emplace_back(part.input, data);
    return data;
  }

  void add(Part part) { parts_.push_back(std::move(part)); }

  void wait() override {
    for (const Part& part : parts_) {
      transport_.hub().await(transport_.rank(), *part.meeting);
      if (overlapped_) transport_.note_awaited(part.call);
      for (const auto& [now, before] : part.watched)
        transport_.expect_unchanged(now, before, part.call);
      if (!part.output.defined()) continue;
      dense::copy(part.output,
                  dense::view(part.meeting->result, {part.output.numel()}, part.start));
    }
  }

 private:
  ThreadTransport& transport_;
  bool overlapped_;
  std::vector<Part> parts_;
};

std::string describe_call(const char* operation, const std::string& label, const Tensor& tensor) {
  std::string text;
  text.reserve(2 * label.size() + 64);
  text.append(operation).append(" '").append(label).append("' of ");
  text.append(c10::toString(tensor.scalar_type()));
  for (const int64_t size : tensor.sizes())
    text.append("[").append(std::to_string(size)).append("]");
  return text;
}

// The result never shares memory with an input, which its owner may reuse as soon as it wakes.
Tensor combine_collective(Collective::Kind kind, const std::vector<Arrival>& arrivals) {
  if (kind == Collective::Kind::kAllGather) {
    std::vector<Tensor> parts;
    parts.reserve(arrivals.size());
    for (const Arrival& arrival : arrivals) parts.push_back(arrival.data);
    return dense::join(parts);
  }
  const bool is_max = kind == Collective::Kind::kMax;
  Tensor total = (is_max ? dense::larger : dense::add)(arrivals[0].data, arrivals[1].data);
  for (size_t seat = 2; seat < arrivals.size(); ++seat)
    (is_max ? dense::raise_to : dense::add_to)(total, arrivals[seat].data);
  return total;
}

class ThreadCommunicator : public Communicator {
 public:
  ThreadCommunicator(ThreadTransport& transport, const std::string& name, std::vector<int> ranks)
      : transport_(transport),
        place_(concat("group ", name, " ", at::ArrayRef<int>(ranks))),
        ranks_(std::move(ranks)),
        seat_(std::ranges::find(ranks_, transport.rank()) - ranks_.begin()) {}

  std::unique_ptr<Work> start(const Collective& call, bool overlapped) override {
    constexpr std::array kNames{"sum", "max", "all-gather", "reduce-scatter"};
    auto work = std::make_unique<ThreadWork>(transport_, overlapped);
    ThreadWork::Part part{
        describe_call(kNames.at(static_cast<int>(call.kind)), call.label, call.input), call.input,
        call.output};
    if (call.kind == Collective::Kind::kReduceScatter) part.start = seat_ * call.output.numel();
    part.meeting = transport_.hub().arrive(
        place_, turns_[place_]++, seat_, ranks_.size(),
        {transport_.rank(), part.call, work->open(part)},
        [&](const auto& arrivals) { return combine_collective(call.kind, arrivals); });
    work->add(std::move(part));
    return work;
  }

  std::unique_ptr<Work> start(const std::vector<Message>& messages, bool overlapped) override {
    auto work = std::make_unique<ThreadWork>(transport_, overlapped);
    for (const Message& message : messages) {
      int from = transport_.rank();
      int to = ranks_.at(message.peer);
      if (!message.is_send) std::swap(from, to);
      const std::string place = concat(place_, ", from ", from, " to ", to);
      ThreadWork::Part part{describe_call("message", message.label, message.tensor)};
      (message.is_send ? part.input : part.output) = message.tensor;
      part.meeting = transport_.hub().arrive(
          place, turns_[place]++, message.is_send ? 0 : 1, 2,
          {transport_.rank(), part.call, work->open(part)},
          [](const auto& arrivals) { return dense::clone(arrivals.front().data); });
      work->add(std::move(part));
    }
    return work;
  }

 private:
  ThreadTransport& transport_;
  std::string place_;
  std::vector<int> ranks_;
  int64_t seat_;
  std::map<std::string, int64_t> turns_;
};

std::unique_ptr<Communicator> ThreadTransport::connect(const std::string& name,
                                                       const std::vector<int>& ranks) {
  return std::make_unique<ThreadCommunicator>(*this, name, ranks);
}

}  // namespace

void run_thread_ranks(int ranks, const std::function<void(Transport&)>& body) {
  Hub hub(ranks);
  std::once_flag first_failure;
  std::optional<RankError> failure;
  const auto fail_rank = [&](int rank, const std::exception& error) {
    std::call_once(first_failure, [&] { failure.emplace(rank, error); });
    hub.abort();
  };
  const auto run_rank = [&](int rank) {
    // A rank that is woken then lets the waker run on to its own next wait. It is only a hint.
    const sched_param no_priority{};
    sched_setscheduler(0, SCHED_BATCH, &no_priority);
    try {
      ThreadTransport transport(hub, rank);
      body(transport);
      hub.leave(rank);
    } catch (const std::exception& error) {
      fail_rank(rank, error);
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    try {
      threads.emplace_back(run_rank, rank);
    } catch (const std::exception& error) {  // the ranks that have started would wait for ever
      fail_rank(rank, std::runtime_error(
                          concat("cannot start its thread: ", error.what(),
                                 "; use fewer ranks, or raise the limits on threads and memory")));
      break;
    }
  }
  threads.clear();
  if (failure) throw RankError(*failure);
}

}  // namespace reference
