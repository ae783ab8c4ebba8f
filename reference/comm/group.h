#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/features.h"
#include "comm/transport.h"

namespace reference {

// The output of a collective that may still be in flight.
class Pending {
 public:
  Pending() = default;
  explicit Pending(Tensor output, std::unique_ptr<Work> work = nullptr)
      : output_(std::move(output)), work_(std::move(work)) {}

  // May be called again.
  const Tensor& wait();

 private:
  Tensor output_;
  std::unique_ptr<Work> work_;
};

// The ranks that differ along some axes of the rank grid. A group of one communicates nothing.
// Each call counts as the feature of the group's name.
class Group {
 public:
  Group(std::string name, const std::vector<int>& ranks, Transport& transport, Features& features);

  int rank() const { return rank_; }
  int size() const { return size_; }

  // In place.
  void sum(const std::string& label, const Tensor& tensor);
  void max(const std::string& label, const Tensor& tensor);

  // These join and split along dimension 0. `overlap` is the feature to count if the caller
  // computes before it waits; with null, the collective has been awaited on return.
  Pending start_sum(const std::string& label, const Tensor& tensor, const char* overlap);
  Pending start_gather(const std::string& label, const Tensor& part, const char* overlap = nullptr,
                       Tensor whole = {});
  Pending start_reduce_scatter(const std::string& label, const Tensor& whole,
                               const char* overlap = nullptr, Tensor part = {});
  Pending start_exchange(const std::vector<Message>& messages, const char* overlap);

 private:
  template <typename Call>
  Pending start(const Call& call, Tensor output, const char* overlap);

  std::string name_;
  int rank_;
  int size_;
  Features& features_;
  std::unique_ptr<Communicator> communicator_;
};

}  // namespace reference
