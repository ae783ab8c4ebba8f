#include "model/window.h"

#include <cmath>
#include <limits>

namespace reference {
namespace {

constexpr bool kTransposed = true;

// A group's queries are stacked, so that they meet their one key in one product.
Tensor by_group(const Tensor& heads) {
  return dense::view(dense::contiguous(heads),
                     {heads.size(0) * heads.size(1), heads.size(2) * heads.size(3), heads.size(4)});
}

Tensor for_each_query(const Tensor& of_queries, const Tensor& of_keys, bool is_transposed) {
  const Tensor product = dense::product({by_group(of_queries)}, {by_group(of_keys), is_transposed});
  at::DimVector sizes(of_queries.sizes());
  sizes.back() = product.size(2);
  return dense::view(product, sizes);
}

Tensor for_each_key(const Tensor& weights, const Tensor& of_queries) {
  return dense::view(dense::product({by_group(weights), kTransposed}, {by_group(of_queries)}),
                     {weights.size(0), weights.size(1), 1, weights.size(4), of_queries.size(4)});
}

}  // namespace

Window::Window(Rank& rank, const std::string& name, const Extent& heads, const Extent& queries,
               const Extent& keys)
    : rank_(rank),
      queries_(queries.indices()),
      keys_(keys.indices()),
      score_scale_(1 / std::sqrt(static_cast<double>(rank.config.hidden) /
                                 static_cast<double>(rank.config.heads))),
      causal_mask_(rank.numerics.upload(dense::flat(mask(nullptr)))),
      dropout_(rank, name, Extent::whole(rank.config.micro_batch).by(heads).by(queries).by(keys)) {}

Tensor Window::mask(const int64_t* positions) const {
  const Tensor values = dense::empty({queries(), keys()}, at::kFloat, at::kCPU);
  auto* next = values.data_ptr<float>();
  for (const int64_t query : queries_) {
    const int64_t first = positions ? query - positions[query] : 0;
    for (const int64_t key : keys_)
      *next++ = key >= first && key <= query ? 0 : -std::numeric_limits<float>::infinity();
  }
  return dense::as(values, rank_.numerics.wide);
}

Tensor Window::scores(const Tensor& q, const Tensor& k, const Pass& pass) const {
  const Config& config = rank_.config;
  Tensor products = for_each_query(q, k, kTransposed);
  dense::scale(products, score_scale_);
  const int64_t size = causal_mask_.numel();
  const int64_t heads = q.size(1) * q.size(2);
  if (!config.packed) {
    dense::add_to(dense::view(products, {config.micro_batch * heads, size}), causal_mask_);
    return products;
  }
  rank_.features.count("packed");
  for (int64_t sample = 0; sample < config.micro_batch; ++sample) {
    const Tensor of_sample = mask(&pass.batch.positions[sample * config.seq]);
    dense::add_to(dense::view(products, {heads, size}, sample * heads * size),
                  rank_.numerics.upload(dense::flat(of_sample)));
  }
  return products;
}

Tensor Window::mix(const Tensor& weights, const Tensor& v, const Pass& pass) const {
  return for_each_query(dropout_(weights, pass), v, !kTransposed);
}

Tensor Window::mix_backward(const Tensor& d_context, const Tensor& v, const Pass& pass) const {
  return dropout_(for_each_query(d_context, v, kTransposed), pass);
}

Heads Window::backward(const Heads& heads, const Tensor& weights, const Tensor& d_scores,
                       const Tensor& d_context, const Pass& pass) const {
  dense::scale(d_scores, score_scale_);
  return {for_each_query(d_scores, heads.k, !kTransposed), for_each_key(d_scores, heads.q),
          for_each_key(dropout_(weights, pass), d_context)};
}

}  // namespace reference
