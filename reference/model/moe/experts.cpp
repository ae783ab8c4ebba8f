#include "model/moe/experts.h"

namespace reference {
namespace {

Tensor rows_in(const Tensor& matrix, Range rows) {
  return dense::view(matrix, {rows.size, matrix.size(1)}, rows.begin * matrix.size(1));
}

Tensor joined_rows(const std::vector<Tensor>& parts) {
  return parts.size() == 1 ? parts.front() : at::cat(parts);
}

enum class Direction { kForward, kBackward };

// Joins the rows that `compute` gives for each segment. A tape is taken back in reverse.
template <typename Compute>
Tensor by_segment(std::span<const Segment> segments, Direction direction, const Pass& pass,
                  const Compute& compute) {
  std::vector<Range> rows;
  for (const Segment& segment : segments)
    rows.push_back({rows.empty() ? 0 : rows.back().end(), segment.size()});
  std::vector<Tensor> parts(segments.size());
  for (size_t turn = 0; turn < parts.size(); ++turn) {
    const size_t index = direction == Direction::kForward ? turn : parts.size() - 1 - turn;
    const Segment& segment = segments[index];
    parts[index] = compute(segment.expert, rows[index],
                           Pass{segment.batch, pass.mode, pass.forward_scales, pass.tape});
  }
  return joined_rows(parts);
}

}  // namespace

Experts::Expert::Expert(ModelState& state, const Module& first, const Module& second)
    : fc1(state,
          fc1_spec(state.rank.config, first, state.rank.experts, state.rank.config.ffn_size())),
      fc2(state,
          fc2_spec(state.rank.config, second, state.rank.experts, state.rank.config.ffn_size())) {
  const Rank& rank = state.rank;
  if (!rank.config.bias) return;
  bias = &state.add(
      {second, "bias", Placement::vector(Extent::whole(rank.config.hidden)), rank.experts});
}

// Other ranks' experts are numbered too, so that a module's place is the same in every layout.
Experts::Experts(ModelState& state, Section& section)
    : state_(state), rank_(state.rank), first_(rank_.first_expert_of(rank_.dispatch.rank())) {
  const Range own{first_, rank_.config.own_experts()};
  for (int64_t expert = 0; expert < rank_.config.experts; ++expert) {
    const Module fc1 = section.next(concat("fc1.expert", expert));
    const Module fc2 = section.next(concat("fc2.expert", expert));
    if (own.contains(expert)) experts_.emplace_back(state, fc1, fc2);
  }
}

std::vector<Experts::Bundle> Experts::bundles_of(const Wave& wave) const {
  if (rank_.config.grouped_gemm) {
    rank_.features.count("grouped_gemm");
    return {{wave.segments, {0, std::ssize(wave.sources)}}};
  }
  std::vector<Bundle> bundles;
  for (const Segment& segment : wave.segments)
    bundles.push_back(
        {{&segment, 1}, {bundles.empty() ? 0 : bundles.back().rows.end(), segment.size()}});
  return bundles;
}

Tensor Experts::forward(const Inputs& inputs, const Wave& wave, const Pass& pass) {
  rank_.features.count("experts");
  std::vector<Tensor> results;
  for (const auto& [segments, rows] : bundles_of(wave)) {
    results.push_back(forward_bundle({rows_in(inputs.x, rows), rows_in(inputs.probabilities, rows)},
                                     segments, pass));
  }
  return joined_rows(results);
}

Experts::Inputs Experts::backward(const Tensor& dy, const Wave& wave, const Pass& pass) {
  const std::vector<Bundle> bundles = bundles_of(wave);
  std::vector<Tensor> dx(bundles.size());
  std::vector<Tensor> d_probabilities(bundles.size());
  for (size_t index = bundles.size(); index-- > 0;) {
    const auto& [segments, rows] = bundles[index];
    const Inputs gradients = backward_bundle(rows_in(dy, rows), segments, pass);
    dx[index] = gradients.x;
    d_probabilities[index] = gradients.probabilities;
  }
  return {joined_rows(dx), joined_rows(d_probabilities)};
}

Tensor Experts::forward_bundle(const Inputs& inputs, std::span<const Segment> segments,
                               const Pass& pass) {
  const Numerics& numerics = rank_.numerics;
  const auto each = [&](const auto& compute) {
    return by_segment(segments, Direction::kForward, pass, compute);
  };
  const Tensor p = each([&](int64_t expert, Range rows, const Pass& /*own*/) {
    return dense::contiguous(rows_in(inputs.probabilities, rows).narrow(1, first_ + expert, 1));
  });
  const Tensor inner = each([&](int64_t expert, Range rows, const Pass& own) {
    return experts_[expert].fc1.forward(rows_in(inputs.x, rows), own);
  });
  pass.save(inner);
  pass.save(p);
  const Tensor weighted = dense::as(
      dense::multiply(activate(rank_.config, dense::as(inner, numerics.wide)), p), numerics.model);
  return each([&](int64_t expert, Range rows, const Pass& own) {
    Tensor y = experts_[expert].fc2.forward(rows_in(weighted, rows), own);
    if (const Parameter* bias = experts_[expert].bias) {
      const Tensor& values = state_.use(*bias, own);
      if (rank_.experts.tp.rank() == 0) y.add_(rows_in(p, rows) * values);
    }
    return y;
  });
}

Experts::Inputs Experts::backward_bundle(const Tensor& dy, std::span<const Segment> segments,
                                         const Pass& pass) {
  const Numerics& numerics = rank_.numerics;
  const auto each = [&](const auto& compute) {
    return by_segment(segments, Direction::kBackward, pass, compute);
  };
  const Tensor d_weighted = each([&](int64_t expert, Range rows, const Pass& own) {
    return dense::as(experts_[expert].fc2.backward(rows_in(dy, rows), own), numerics.wide);
  });
  const Tensor p = pass.take();
  const Tensor inner = dense::as(pass.take(), numerics.wide);
  const Tensor d_p = dense::multiply(activate(rank_.config, inner), d_weighted).sum(1);
  const Tensor d_probabilities = each([&](int64_t expert, Range rows, const Pass& own) {
    Tensor gradients = dense::zeros({rows.size, rank_.config.experts}, numerics.wide, dy.device());
    const Tensor column = gradients.select(1, first_ + expert);
    column.copy_(dense::view(d_p, {rows.size}, rows.begin));
    if (const Parameter* bias = experts_[expert].bias) {
      const Tensor d_out = dense::as(rows_in(dy, rows), numerics.wide);
      if (rank_.experts.tp.rank() == 0) column.add_((d_out * bias->value).sum(1));
      state_.accumulate(
          *bias, dense::column_sums(dense::multiply(d_out, rows_in(p, rows)), numerics.wide), own);
    }
    return gradients;
  });
  const Tensor d_inner = dense::as(
      activate_backward(rank_.config, dense::multiply(d_weighted, p), inner), numerics.model);
  const Tensor dx = each([&](int64_t expert, Range rows, const Pass& own) {
    return experts_[expert].fc1.backward(rows_in(d_inner, rows), own);
  });
  return {dx, d_probabilities};
}

}  // namespace reference
