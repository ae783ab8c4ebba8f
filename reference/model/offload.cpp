#include "model/offload.h"

namespace reference {

Offloader::Offloader(Rank& rank)
    : rank_(rank),
      // The way out is the slower, or a reload that did not wait for it would still come second.
      outgoing_(rank.numerics.device, rank.cuda, 2 * rank.config.stream_delay),
      incoming_(rank.numerics.device, rank.cuda, rank.config.stream_delay) {}

Transfer Offloader::offload(const Tape& tape) {
  Tape on_host;
  for (const Tensor& tensor : tape) on_host.push_back(outgoing_.empty_on_host(tensor));
  return outgoing_.copy(tape, std::move(on_host));
}

Transfer Offloader::reload(Transfer& offloaded) {
  rank_.features.count("offload.activations");
  Tape on_device;
  for (const Tensor& tensor : offloaded.targets()) {
    on_device.push_back(dense::empty(tensor.sizes(), tensor.scalar_type(), rank_.numerics.device));
  }
  incoming_.follow(offloaded);
  return incoming_.copy(offloaded.targets(), std::move(on_device));
}

}  // namespace reference
