#include "comm/group.h"

#include <algorithm>
#include <numeric>

namespace reference {
namespace {

Tensor empty_with_rows(const Tensor& like, int64_t rows) {
  at::DimVector shape(like.sizes());
  shape.front() = rows;
  return dense::empty(shape, like.scalar_type(), like.device());
}

}  // namespace

const Tensor& Pending::wait() {
  if (!work_) return output_;
  if (features_->computations() > computations_at_start_) features_->count(overlap_);
  std::exchange(work_, nullptr)->wait();
  return output_;
}

Group::Group(std::string name, const std::vector<int>& ranks, Transport& transport,
             Features& features)
    : name_(std::move(name)),
      rank_(static_cast<int>(std::ranges::find(ranks, transport.rank()) - ranks.begin())),
      size_(static_cast<int>(ranks.size())),
      features_(features),
      communicator_(size_ > 1 ? transport.connect(name_, ranks) : nullptr) {}

template <typename Call>
Pending Group::start(const Call& call, Tensor output, const char* overlap) {
  features_.count(name_);
  Pending pending(std::move(output));
  pending.work_ = communicator_->start(call, overlap != nullptr);
  pending.features_ = &features_;
  pending.overlap_ = overlap;
  pending.computations_at_start_ = features_.computations();
  if (!overlap) pending.wait();
  return pending;
}

void Group::sum(const std::string& label, const Tensor& tensor) {
  start_sum(label, tensor, nullptr);
}

void Group::max(const std::string& label, const Tensor& tensor) {
  if (size_ == 1 || tensor.numel() == 0) return;
  start(Collective{Collective::Kind::kMax, label, tensor, tensor}, tensor, nullptr);
}

Pending Group::start_sum(const std::string& label, const Tensor& tensor, const char* overlap) {
  if (size_ == 1) return Pending(tensor);
  return start(Collective{Collective::Kind::kSum, label, tensor, tensor}, tensor, overlap);
}

Pending Group::start_gather(const std::string& label, const Tensor& part, const char* overlap,
                            Tensor whole) {
  if (size_ == 1) return Pending(whole.defined() ? whole.copy_(part) : part);
  if (!whole.defined()) whole = empty_with_rows(part, part.size(0) * size_);
  return start(Collective{Collective::Kind::kAllGather, label, part, whole}, whole, overlap);
}

Pending Group::start_reduce_scatter(const std::string& label, const Tensor& whole,
                                    const char* overlap, Tensor part) {
  if (size_ == 1) return Pending(part.defined() ? part.copy_(whole) : whole);
  if (!part.defined()) {
    part = empty_with_rows(whole, divide_exactly(whole.size(0), size_, "scattered rows / ranks"));
  }
  return start(Collective{Collective::Kind::kReduceScatter, label, whole, part}, part, overlap);
}

Pending Group::start_exchange(const std::vector<Message>& messages, const char* overlap) {
  return messages.empty() ? Pending() : start(messages, Tensor(), overlap);
}

Pending Group::start_all_to_all(const std::string& label, const Tensor& rows,
                                const std::vector<int64_t>& sent,
                                const std::vector<int64_t>& received, const char* overlap) {
  if (size_ == 1) return Pending(rows);
  const Tensor joined =
      empty_with_rows(rows, std::accumulate(received.begin(), received.end(), int64_t{0}));
  const std::vector<Tensor> outgoing = rows.split_with_sizes(sent);
  const std::vector<Tensor> incoming = joined.split_with_sizes(received);
  dense::copy(incoming[rank_], outgoing[rank_]);
  std::vector<Message> messages;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    if (sent[peer] > 0) messages.push_back({true, peer, label, outgoing[peer]});
    if (received[peer] > 0) messages.push_back({false, peer, label, incoming[peer]});
  }
  return messages.empty() ? Pending(joined) : start(messages, joined, overlap);
}

}  // namespace reference
