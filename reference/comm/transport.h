// The interface that each transport implements. Training code uses comm/group.h.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/numerics.h"

namespace reference {

// Thrown in the ranks that are stopped because another has failed.
struct Aborted : std::runtime_error {
  Aborted() : std::runtime_error("stopped by another rank's failure") {}
};

// Communication in flight. Until wait() returns, its outputs must not be read and its inputs must
// not be changed. On a GPU it is the current stream that waits, not the host.
class Work {
 public:
  virtual ~Work() = default;
  virtual void wait() = 0;
};

struct Collective {
  enum class Kind { kSum, kMax, kAllGather, kReduceScatter };

  Kind kind;
  std::string label;  // what is sent; every member gives the same
  Tensor input;       // contiguous
  Tensor output;      // contiguous; the input itself for kSum and kMax
};

// As in NCCL, the messages from one rank to another are matched by their order alone.
struct Message {
  bool is_send;
  int peer;  // its rank within the group
  std::string label;
  Tensor tensor;  // contiguous
};

// One rank's end of a group of two or more.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // `overlapped`: the caller computes before it waits.
  virtual std::unique_ptr<Work> start(const Collective& call, bool overlapped) = 0;

  // The messages make progress together, and a send is done only once it has been received.
  virtual std::unique_ptr<Work> start(const std::vector<Message>& messages, bool overlapped) = 0;
};

// One rank's end of a transport.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;

  // Each of `ranks` must call this, and in the same order relative to its other groups.
  virtual std::unique_ptr<Communicator> connect(const std::string& name,
                                                const std::vector<int>& ranks) = 0;

  // Throws for a misuse that takes a wait for the device to see. Called once a step.
  virtual void check() {}

  // Called once, after this rank's last communication.
  virtual void finish() = 0;
};

}  // namespace reference
