#pragma once

#include "device/copy_stream.h"
#include "model/pass.h"

namespace reference {

// Parks tapes in host memory between their forward and backward passes.
class Offloader {
 public:
  explicit Offloader(Rank& rank);

  Transfer offload(const Tape& tape);

  // Its targets are the tape again, once it has been awaited.
  Transfer reload(Transfer& offloaded);

 private:
  Rank& rank_;
  CopyStream outgoing_;
  CopyStream incoming_;
};

}  // namespace reference
