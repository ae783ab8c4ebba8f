#include "device/copy_stream.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace reference {
namespace {

c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

void Transfer::wait() {
  if (done_) done_->block(current_stream(done_->device()));
  for (size_t i = 0; i < sources_.size(); ++i) dense::copy(targets_[i], sources_[i]);
  sources_.clear();
}

void Transfer::wait_on_host() {
  if (done_) done_->synchronize();
  wait();
}

CopyStream::CopyStream(at::Device device, const Cuda* cuda, double delay_ms)
    : cuda_(cuda), delay_ms_(delay_ms) {
  if (cuda) stream_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

Tensor CopyStream::empty_on_host(const Tensor& like) const {
  if (!cuda_) return dense::empty_like(like);
  return at::empty(like.sizes(), at::dtype(like.scalar_type()).pinned_memory(true));
}

Transfer CopyStream::copy(const std::vector<Tensor>& sources, std::vector<Tensor> targets) {
  Transfer transfer;
  transfer.targets_ = std::move(targets);
  if (!stream_ || delay_ms_ > 0) std::ranges::for_each(transfer.targets_, poison);
  if (!stream_) {
    transfer.sources_ = sources;
    return transfer;
  }
  c10::Event computed(at::kCUDA);
  computed.record(current_stream(stream_->device()));
  computed.block(*stream_);
  const c10::StreamGuard on_side_stream(*stream_);
  if (delay_ms_ > 0) cuda_->delay_current_stream(delay_ms_);
  for (size_t i = 0; i < sources.size(); ++i) {
    const Tensor& target = transfer.targets_[i];
    target.copy_(sources[i], /*non_blocking=*/true);
    // The caller may free the device's tensor at once; the allocator must not reuse it as early.
    (target.is_cuda() ? target : sources[i]).record_stream(*stream_);
  }
  transfer.done_.emplace(at::kCUDA).record(*stream_);
  return transfer;
}

void CopyStream::follow(Transfer& earlier) {
  if (earlier.done_ && stream_) {
    earlier.done_->block(*stream_);
  } else {
    earlier.wait();
  }
}

}  // namespace reference
