#pragma once

#include <c10/core/Event.h>

#include <memory>
#include <optional>
#include <vector>

#include "base/numerics.h"
#include "device/cuda.h"

namespace reference {

// Copies in flight. Their targets must not be read before a wait.
class Transfer {
 public:
  // Orders the compute stream's later work after the copies.
  void wait();

  // Blocks this thread until the copies are done.
  void wait_on_host();

  const std::vector<Tensor>& targets() const { return targets_; }

 private:
  friend class CopyStream;

  std::vector<Tensor> sources_;  // on the CPU only, until they are copied
  std::vector<Tensor> targets_;
  std::optional<c10::Event> done_;  // on a GPU only
};

// Moves tensors between the device and the host beside the computation.
//
// On a GPU it is a side stream; with a delay, the targets are poisoned and the stream is held
// back. On the CPU the targets are poisoned and nothing is copied before the wait. Either way, a
// missing wait reads NaN.
class CopyStream {
 public:
  // `cuda` is null on the CPU.
  CopyStream(at::Device device, const Cuda* cuda, double delay_ms);

  // Pinned if the device is a GPU.
  Tensor empty_on_host(const Tensor& like) const;

  // The copies start after all that the compute stream has been given so far.
  Transfer copy(const std::vector<Tensor>& sources, std::vector<Tensor> targets);

  // Makes later copies wait for `earlier`, which may be another stream's.
  void follow(Transfer& earlier);

 private:
  const Cuda* cuda_;
  double delay_ms_;
  std::optional<c10::Stream> stream_;
};

}  // namespace reference
