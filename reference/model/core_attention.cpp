#include "model/core_attention.h"

#include <limits>

namespace reference {
namespace {

// Of Heads' tensors.
constexpr int64_t kGroupDim = 1;
constexpr int64_t kQueryDim = 2;
constexpr int64_t kTokenDim = 3;

Extent own_heads(const Rank& rank) {
  return rank.tp.share(rank.config.heads);
}

Extent tokens_of_rank(const Rank& rank, int64_t cp_rank) {
  return context_share(rank.config.seq, cp_rank, rank.cp.size());
}

// In the order in which a gather brings them.
Extent tokens_of_all(const Rank& rank) {
  Extent all{rank.config.seq, {}};
  for (int other = 0; other < rank.cp.size(); ++other) {
    for (const Range& range : tokens_of_rank(rank, other).ranges) all.append(range);
  }
  return all;
}

void save_heads(const Heads& heads, const Pass& pass) {
  for (const Tensor& tensor : {heads.q, heads.k, heads.v}) pass.save(tensor);
}

Heads take_heads(const Pass& pass) {
  const Tensor v = pass.take();
  const Tensor k = pass.take();
  return {pass.take(), k, v};
}

// Over a window that has every key that its queries see.
class LocalAttention final : public CoreAttention {
 public:
  LocalAttention(Rank& rank, const std::string& name, const Extent& heads, const Extent& queries)
      : rank_(rank),
        window_(rank, name, heads, queries, tokens_of_all(rank)),
        keeps_probabilities_(rank.config.recompute != Recompute::kSelective) {}

  Tensor forward(const Heads& strided, const Pass& pass) override {
    const Heads heads{dense::contiguous(strided.q), dense::contiguous(strided.k),
                      dense::contiguous(strided.v)};
    const Tensor p = probabilities(heads, pass);
    if (keeps_probabilities_) pass.save(p);
    save_heads(heads, pass);
    return window_.mix(p, heads.v, pass);
  }

  Heads backward(const Tensor& d_context, const Pass& pass) override {
    const Heads heads = take_heads(pass);
    if (!keeps_probabilities_) rank_.features.count("recompute.selective");
    const Tensor p = keeps_probabilities_ ? pass.take() : probabilities(heads, pass);
    const Tensor d_p = window_.mix_backward(d_context, heads.v, pass);
    return window_.backward(heads, p, at::_softmax_backward_data(d_p, p, -1, p.scalar_type()),
                            d_context, pass);
  }

 private:
  Tensor probabilities(const Heads& heads, const Pass& pass) const {
    return at::_softmax(window_.scores(heads.q, heads.k, pass), -1, /*half_to_float=*/false);
  }

  Rank& rank_;
  Window window_;
  bool keeps_probabilities_;
};

// Each rank gathers all keys and values.
class GatherAttention final : public CoreAttention {
 public:
  GatherAttention(Rank& rank, const std::string& name)
      : rank_(rank), local_(rank, name, own_heads(rank), tokens_of_rank(rank, rank.cp.rank())) {}

  Tensor forward(const Heads& heads, const Pass& pass) override {
    rank_.features.count("cp.all_gather");
    const Tensor own = at::cat({heads.k, heads.v}, kQueryDim).contiguous();
    const Tensor by_rank = rank_.cp.start_gather("keys and values", own).wait();
    const auto all = at::cat(by_rank.chunk(rank_.cp.size()), kTokenDim).chunk(2, kQueryDim);
    return local_.forward({heads.q, all[0], all[1]}, pass);
  }

  Heads backward(const Tensor& d_context, const Pass& pass) override {
    const Heads partial = local_.backward(d_context, pass);
    const Tensor all = at::cat({partial.k, partial.v}, kQueryDim);
    const Tensor by_rank = at::cat(all.chunk(rank_.cp.size(), kTokenDim)).contiguous();
    const auto own = rank_.cp.start_reduce_scatter("key and value gradients", by_rank)
                         .wait()
                         .chunk(2, kQueryDim);
    return {partial.q, own[0], own[1]};
  }

 private:
  Rank& rank_;
  LocalAttention local_;
};

// As in DeepSpeed-Ulysses, each rank trades its tokens of all heads for all tokens of some heads.
class AllToAllAttention final : public CoreAttention {
 public:
  AllToAllAttention(Rank& rank, const std::string& name)
      : rank_(rank),
        local_(rank, name, own_heads(rank).part(rank.cp.rank(), rank.cp.size()),
               tokens_of_all(rank)) {}

  Tensor forward(const Heads& heads, const Pass& pass) override {
    rank_.features.count("cp.a2a");
    const Tensor context = local_.forward(trade("heads", heads, kGroupDim, kTokenDim), pass);
    return trade("context", context, kTokenDim, kGroupDim);
  }

  Heads backward(const Tensor& d_context, const Pass& pass) override {
    const Tensor traded = trade("context gradient", d_context, kGroupDim, kTokenDim);
    return trade("head gradients", local_.backward(traded, pass), kTokenDim, kGroupDim);
  }

 private:
  Tensor trade(const char* label, const Tensor& tensor, int64_t split_dim, int64_t join_dim) {
    const int ranks = rank_.cp.size();
    const std::vector<int64_t> rows(ranks, tensor.size(0));
    const Tensor by_rank = at::cat(tensor.chunk(ranks, split_dim)).contiguous();
    return at::cat(rank_.cp.start_all_to_all(label, by_rank, rows, rows).wait().chunk(ranks),
                   join_dim)
        .contiguous();
  }

  Heads trade(const char* label, const Heads& heads, int64_t split_dim, int64_t join_dim) {
    const auto parts =
        trade(label, at::cat({heads.q, heads.k, heads.v}, kQueryDim), split_dim, join_dim)
            .split_with_sizes({heads.q.size(kQueryDim), 1, 1}, kQueryDim);
    return {parts[0], parts[1], parts[2]};
  }

  Rank& rank_;
  LocalAttention local_;
};

// Keys and values go round the ranks, and the softmax is built up as they pass. Of an earlier
// rank's keys only the early chunk is seen, and a later rank's are seen only by the late queries,
// so every step but the first is half a block on every rank.
class RingAttention final : public CoreAttention {
 public:
  RingAttention(Rank& rank, const std::string& name) : rank_(rank) {
    const int self = rank.cp.rank();
    const Extent own = tokens_of_rank(rank, self);
    for (int step = 0; step < rank.cp.size(); ++step) {
      const int source = (self - step + rank.cp.size()) % rank.cp.size();
      const Extent theirs = tokens_of_rank(rank, source);
      steps_.emplace_back(rank, name, own_heads(rank), source > self ? own.part(1, 2) : own,
                          source < self ? theirs.part(0, 2) : theirs);
    }
  }

  // The first step has each query's own key, so `largest` is finite from then on.
  Tensor forward(const Heads& heads, const Pass& pass) override {
    rank_.features.count("cp.p2p");
    Tensor context = heads.q.new_zeros(heads.q.sizes());
    const Tensor total = context.sum(-1, /*keepdim=*/true);
    const Tensor largest = at::full_like(total, -std::numeric_limits<double>::infinity());
    for_each_step(heads, [&](const Window& window, const Heads& seen) {
      const Tensor scores = window.scores(seen.q, seen.k, pass);
      const Tensor before = late(largest, window);
      const Tensor raised = at::maximum(before, scores.amax(-1, /*keepdim=*/true));
      const Tensor shrink = (before - raised).exp_();
      const Tensor weights = scores.sub_(raised).exp_();
      late(total, window).mul_(shrink).add_(weights.sum(-1, /*keepdim=*/true));
      late(context, window).mul_(shrink).add_(window.mix(weights, seen.v, pass));
      before.copy_(raised);
    });
    save_heads(heads, pass);
    pass.save(context.div_(total));
    pass.save(total.log_().add_(largest));
    return context;
  }

  // The gradients of keys and values follow them round, and one more step brings them home.
  Heads backward(const Tensor& d_context, const Pass& pass) override {
    const Tensor log_total = pass.take();
    const Tensor mean_d_p = (pass.take() * d_context).sum(-1, /*keepdim=*/true);
    const Heads heads = take_heads(pass);
    const Tensor d_q = at::zeros_like(heads.q);
    Pending following(at::stack({heads.k, heads.v}).contiguous().zero_());
    for_each_step(heads, [&](const Window& window, const Heads& seen) {
      const Tensor p = window.scores(seen.q, seen.k, pass).sub_(late(log_total, window)).exp_();
      const Tensor d_out = late(d_context, window);
      const Tensor d_scores =
          window.mix_backward(d_out, seen.v, pass).sub_(late(mean_d_p, window)).mul_(p);
      const Heads partial = window.backward(seen, p, d_scores, d_out, pass);
      late(d_q, window).add_(partial.q);
      const Tensor sums = following.wait();
      early(sums[0], window).add_(partial.k);
      early(sums[1], window).add_(partial.v);
      following = pass_on("key and value gradients", sums);
    });
    const Tensor& own = following.wait();
    return {d_q, own[0], own[1]};
  }

 private:
  static Tensor late(const Tensor& of_queries, const Window& window) {
    return of_queries.slice(kTokenDim, -window.queries());
  }

  static Tensor early(const Tensor& of_keys, const Window& window) {
    return of_keys.slice(kTokenDim, 0, window.keys());
  }

  Pending pass_on(const char* label, const Tensor& tensor) {
    Group& ring = rank_.cp;
    std::vector<int64_t> sent(ring.size());
    std::vector<int64_t> received(ring.size());
    sent[(ring.rank() + 1) % ring.size()] = tensor.size(0);
    received[(ring.rank() + ring.size() - 1) % ring.size()] = tensor.size(0);
    return ring.start_all_to_all(label, tensor, sent, received, rank_.overlap(Overlap::kCp));
  }

  template <typename Visit>
  void for_each_step(const Heads& own, const Visit& visit) {
    Pending arriving(at::stack({own.k, own.v}).contiguous());
    for (const Window& window : steps_) {
      const Tensor block = arriving.wait();
      if (&window != &steps_.back()) arriving = pass_on("keys and values", block);
      visit(window, Heads{late(own.q, window), early(block[0], window), early(block[1], window)});
      rank_.features.note_computation();
    }
  }

  Rank& rank_;
  std::vector<Window> steps_;
};

}  // namespace

std::unique_ptr<CoreAttention> make_core_attention(Rank& rank, const std::string& name) {
  if (rank.cp.size() == 1)
    return std::make_unique<LocalAttention>(rank, name, own_heads(rank), tokens_of_all(rank));
  switch (rank.config.cp_comm) {
    case ContextComm::kP2p:
      return std::make_unique<RingAttention>(rank, name);
    case ContextComm::kAllGather:
      return std::make_unique<GatherAttention>(rank, name);
    case ContextComm::kA2a:
      return std::make_unique<AllToAllAttention>(rank, name);
  }
  fail("there is no cp_comm ", name_of(rank.config.cp_comm));
}

}  // namespace reference
