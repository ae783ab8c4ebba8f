#include "model/moe/dispatcher.h"

#include <algorithm>
#include <numeric>

namespace reference {
namespace {

int64_t slots_per_rank(const Config& config) {
  return config.tokens() / (config.cp * config.tp) * config.topk;
}

Tensor tokens_in(const Rank& rank, std::vector<int64_t> slots) {
  for (int64_t& slot : slots) slot /= rank.config.topk;
  return rank.numerics.upload(slots);
}

// Each token has `terms` consecutive rows. index_add_ would sum them in no fixed order on a GPU.
Tensor summed_by_token(const Tensor& rows, int64_t terms) {
  return dense::view(rows, {rows.size(0) / terms, terms, rows.size(1)}).sum(1);
}

// Only the rows that a rank needs go to it. They arrive in the order of their slots.
class AllToAllDispatcher final : public Dispatcher {
 public:
  explicit AllToAllDispatcher(Rank& rank) : rank_(rank), slots_(slots_per_rank(rank.config)) {}

  Pending send(const std::string& label, const Tensor& by_token, const Wave& wave) override {
    rank_.features.count("dispatch.alltoall");
    std::vector<int64_t> slots;
    for (const auto& to_one : wave.sent) slots.insert(slots.end(), to_one.begin(), to_one.end());
    return rank_.dispatch.start_all_to_all(
        label, by_token.index_select(0, tokens_in(rank_, std::move(slots))), rows_sent(wave),
        rows_received(wave), rank_.overlap(Overlap::kEp));
  }

  Tensor pick(const Tensor& arrived, const Wave& wave) const override {
    return dense::empty_like(arrived).index_copy_(0, arrival_order(wave), arrived);
  }

  Pending send_back(const std::string& label, const Tensor& rows, const Wave& wave) override {
    return rank_.dispatch.start_all_to_all(label, rows.index_select(0, arrival_order(wave)),
                                           rows_received(wave), rows_sent(wave),
                                           rank_.overlap(Overlap::kEp));
  }

  Tensor combine(std::vector<Pending>& returned, const std::vector<Wave>& waves) const override {
    const int64_t shards = rank_.experts.tp.size();
    const Tensor& first = returned.front().wait();
    const Tensor terms = first.new_empty({slots_ * shards, first.size(1)});
    for (size_t index = 0; index < waves.size(); ++index) {
      std::vector<int64_t> places;
      for (int sender = 0; sender < rank_.dispatch.size(); ++sender) {
        for (const int64_t slot : waves[index].sent[sender])
          places.push_back(slot * shards + sender % shards);
      }
      terms.index_copy_(0, rank_.numerics.upload(places), returned[index].wait());
    }
    return summed_by_token(terms, rank_.config.topk * shards);
  }

 private:
  static std::vector<int64_t> rows_sent(const Wave& wave) {
    std::vector<int64_t> counts;
    counts.reserve(wave.sent.size());
    for (const auto& to_one : wave.sent) counts.push_back(std::ssize(to_one));
    return counts;
  }

  std::vector<int64_t> rows_received(const Wave& wave) const {
    std::vector<int64_t> counts(wave.sent.size());
    for (const int64_t slot : wave.sources) ++counts[slot / slots_];
    return counts;
  }

  // The segments' rows, in the order in which they arrive.
  Tensor arrival_order(const Wave& wave) const {
    std::vector<int64_t> rows(wave.sources.size());
    std::iota(rows.begin(), rows.end(), 0);
    std::ranges::sort(rows, {}, [&](int64_t row) { return wave.sources[row]; });
    return rank_.numerics.upload(rows);
  }

  Rank& rank_;
  int64_t slots_;
};

// Every rank gathers all tokens, and the sums are scattered back. There is one wave.
class GatherDispatcher final : public Dispatcher {
 public:
  explicit GatherDispatcher(Rank& rank) : rank_(rank) {}

  Pending send(const std::string& label, const Tensor& by_token, const Wave& /*wave*/) override {
    rank_.features.count("dispatch.allgather");
    return rank_.dispatch.start_gather(label, by_token, rank_.overlap(Overlap::kEp));
  }

  Tensor pick(const Tensor& arrived, const Wave& wave) const override {
    return arrived.index_select(0, tokens_in(rank_, wave.sources));
  }

  Pending send_back(const std::string& label, const Tensor& rows, const Wave& wave) override {
    const Tensor terms =
        rows.new_zeros({rank_.dispatch.size() * slots_per_rank(rank_.config), rows.size(1)})
            .index_copy_(0, rank_.numerics.upload(wave.sources), rows);
    return rank_.dispatch.start_reduce_scatter(label, summed_by_token(terms, rank_.config.topk),
                                               rank_.overlap(Overlap::kEp));
  }

  Tensor combine(std::vector<Pending>& returned,
                 const std::vector<Wave>& /*waves*/) const override {
    return returned.front().wait();
  }

 private:
  Rank& rank_;
};

}  // namespace

std::unique_ptr<Dispatcher> make_dispatcher(Rank& rank) {
  switch (rank.config.dispatcher) {
    case DispatcherKind::kAlltoall:
      return std::make_unique<AllToAllDispatcher>(rank);
    case DispatcherKind::kAllgather:
      return std::make_unique<GatherDispatcher>(rank);
  }
  fail("there is no dispatcher ", name_of(rank.config.dispatcher));
}

}  // namespace reference
