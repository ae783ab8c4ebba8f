#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/placement.h"
#include "comm/transport.h"

namespace reference {

// How often one rank really did each kind of work. Count where the work happens, never where an
// option is read: the harness compares these with what the case asked for.
class Features {
 public:
  using Counts = std::map<std::string, int64_t, std::less<>>;

  void count(std::string_view name) {
    auto found = counts_.find(name);
    if (found == counts_.end()) found = counts_.emplace(name, 0).first;
    ++found->second;
  }

  const Counts& counts() const { return counts_; }

  // Layers call this as they compute, which tells whether a collective overlapped with anything.
  void note_computation() { ++computations_; }
  int64_t computations() const { return computations_; }

 private:
  Counts counts_;
  int64_t computations_ = 0;
};

// The output of a collective that may still be in flight.
class Pending {
 public:
  Pending() = default;
  explicit Pending(Tensor output) : output_(std::move(output)) {}

  // May be called again.
  const Tensor& wait();

 private:
  friend class Group;

  Tensor output_;
  std::unique_ptr<Work> work_;
  Features* features_ = nullptr;
  const char* overlap_ = nullptr;
  int64_t computations_at_start_ = 0;
};

// The ranks that differ along some axes of the rank grid. A group of one communicates nothing.
// Each call counts as the feature of the group's name.
class Group {
 public:
  Group(std::string name, const std::vector<int>& ranks, Transport& transport, Features& features);

  int rank() const { return rank_; }
  int size() const { return size_; }

  // This rank's part of a dimension that the group splits.
  Extent share(int64_t total, int64_t sections = 1) const {
    return Extent::split(total, rank_, size_, sections);
  }

  // In place.
  void sum(const std::string& label, const Tensor& tensor);
  void max(const std::string& label, const Tensor& tensor);

  // These join and split along dimension 0. `overlap` is the feature that is counted if the
  // rank computes before it waits; with null, the collective has been awaited on return.
  Pending start_sum(const std::string& label, const Tensor& tensor, const char* overlap);
  Pending start_gather(const std::string& label, const Tensor& part, const char* overlap = nullptr,
                       Tensor whole = {});
  Pending start_reduce_scatter(const std::string& label, const Tensor& whole,
                               const char* overlap = nullptr, Tensor part = {});
  Pending start_exchange(const std::vector<Message>& messages, const char* overlap);

  // Sends `sent[r]` consecutive rows to each rank r, and joins the `received[r]` rows from each.
  Pending start_all_to_all(const std::string& label, const Tensor& rows,
                           const std::vector<int64_t>& sent, const std::vector<int64_t>& received,
                           const char* overlap = nullptr);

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
