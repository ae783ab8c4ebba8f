#include "cuda_module/nccl.h"

#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <optional>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/error.h"

namespace reference {
namespace {

using NcclGroup = c10::intrusive_ptr<c10d::ProcessGroupNCCL>;

class NcclWork : public Work {
 public:
  NcclWork(c10::intrusive_ptr<c10d::Work> work, std::vector<Tensor> buffers)
      : work_(std::move(work)), buffers_(std::move(buffers)) {}

  void wait() override { work_->wait(); }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
  std::vector<Tensor> buffers_;  // kept from the allocator while NCCL's stream uses them
};

class NcclCommunicator : public Communicator {
 public:
  NcclCommunicator(NcclGroup group, const Cuda& cuda, double delay_ms)
      : group_(std::move(group)),
        cuda_(cuda),
        delay_ms_(delay_ms),
        delayed_stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true)) {}

  std::unique_ptr<Work> start(const Collective& call, bool overlapped) override {
    std::vector<Tensor> buffers{call.input, call.output};
    const auto delayed = delay(overlapped);
    auto work = launch(call.kind, buffers[0], buffers[1]);
    return std::make_unique<NcclWork>(std::move(work), std::move(buffers));
  }

  std::unique_ptr<Work> start(const std::vector<Message>& messages, bool overlapped) override {
    std::vector<Tensor> buffers;
    buffers.reserve(messages.size());
    const auto delayed = delay(overlapped);
    group_->startCoalescing();
    for (const Message& message : messages) {
      buffers.push_back(message.tensor);
      std::vector<Tensor> one{message.tensor};
      if (message.is_send) {
        group_->send(one, message.peer, /*tag=*/0);
      } else {
        group_->recv(one, message.peer, /*tag=*/0);
      }
    }
    return std::make_unique<NcclWork>(group_->endCoalescing(), std::move(buffers));
  }

 private:
  c10::intrusive_ptr<c10d::Work> launch(Collective::Kind kind, Tensor& input, Tensor& output) {
    if (kind == Collective::Kind::kAllGather) return group_->_allgather_base(output, input);
    if (kind == Collective::Kind::kReduceScatter)
      return group_->_reduce_scatter_base(output, input);
    c10d::AllreduceOptions options;
    if (kind == Collective::Kind::kMax) options.reduceOp = c10d::ReduceOp::MAX;
    std::vector<Tensor> tensors{input};
    return group_->allreduce(tensors, options);
  }

  // NCCL's stream waits for the stream that is current at the call. While the result lives, that
  // is one which lags behind the compute stream.
  std::unique_ptr<c10::cuda::CUDAStreamGuard> delay(bool overlapped) const {
    if (!overlapped || delay_ms_ <= 0) return nullptr;
    at::cuda::CUDAEvent computed;
    computed.record();
    computed.block(delayed_stream_);
    auto guard = std::make_unique<c10::cuda::CUDAStreamGuard>(delayed_stream_);
    cuda_.delay_current_stream(delay_ms_);
    return guard;
  }

  NcclGroup group_;
  const Cuda& cuda_;
  double delay_ms_;
  c10::cuda::CUDAStream delayed_stream_;
};

c10::intrusive_ptr<c10d::Store> open_store(const Rendezvous& rendezvous) {
  c10d::TCPStoreOptions options;
  options.port = static_cast<uint16_t>(rendezvous.port);
  options.isServer = rendezvous.rank == 0 && !rendezvous.store_is_served;
  options.waitWorkers = false;
  return c10::make_intrusive<c10d::PrefixStore>(
      "fp8check/attempt-" + rendezvous.attempt,
      c10::make_intrusive<c10d::TCPStore>(rendezvous.address, options));
}

class NcclTransport : public Transport {
 public:
  NcclTransport(const Rendezvous& rendezvous, const Cuda& cuda, double delay_ms)
      : rendezvous_(rendezvous), cuda_(cuda), delay_ms_(delay_ms), store_(open_store(rendezvous)) {}

  // After a failure the peers may be anywhere, and an orderly shutdown would wait for them.
  ~NcclTransport() override {
    for (const NcclGroup& group : groups_) group->abort();
  }

  int rank() const override { return rendezvous_.rank; }

  std::unique_ptr<Communicator> connect(const std::string& name,
                                        const std::vector<int>& ranks) override {
    const std::string key = concat(name, "-", ranks.front());
    auto options = c10d::ProcessGroupNCCL::Options::create();
    options->group_name = key;
    options->global_ranks_in_group.assign(ranks.begin(), ranks.end());
    auto group = c10::make_intrusive<c10d::ProcessGroupNCCL>(
        c10::make_intrusive<c10d::PrefixStore>(key, store_),
        static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin()),
        static_cast<int>(ranks.size()), options);
    groups_.push_back(group);
    // c10d connects at the first call, which all members must make, but a send involves only two.
    std::vector<Tensor> token{at::zeros({1}, at::kCUDA)};
    group->allreduce(token)->wait();
    c10::cuda::device_synchronize();
    return std::make_unique<NcclCommunicator>(std::move(group), cuda_, delay_ms_);
  }

  void finish() override {
    c10::cuda::device_synchronize();
    for (const NcclGroup& group : std::exchange(groups_, {})) group->shutdown();
    // Rank 0 may be serving the store, so it is the last to go.
    if (store_->add("finished", 1) == rendezvous_.world_size) store_->set("all finished", "1");
    if (rank() == 0) store_->wait({"all finished"});
  }

 private:
  Rendezvous rendezvous_;
  const Cuda& cuda_;
  double delay_ms_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::vector<NcclGroup> groups_;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(const Rendezvous& rendezvous, const Cuda& cuda,
                                               double delay_ms) {
  return std::make_unique<NcclTransport>(rendezvous, cuda, delay_ms);
}

}  // namespace reference
