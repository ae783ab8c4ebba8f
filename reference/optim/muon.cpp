// torch.optim.Muon, with Nesterov's momentum and `adjust_lr_fn="match_rms_adamw"`, so that it
// shares AdamW's learning rate. The iteration runs in the masters' type, where PyTorch's takes
// bf16.
#include <cmath>

#include "optim/optimizer.h"

namespace reference {
namespace {

constexpr int kNewtonSchulzSteps = 5;
constexpr std::array kNewtonSchulz{3.4445, -4.7750, 2.0315};
constexpr double kLeastNorm = 1e-7;  // so that the noise of a gradient that is zero stays small

// Embeddings, the head and all vectors are left to AdamW.
bool is_muon_matrix(const Parameter& parameter) {
  return parameter.module.layer && !parameter.placement.is_vector;
}

// Takes each singular value towards 1:  x <- a x + (b g + c g g) x, with g = x x'.
Tensor orthogonalized(const Tensor& matrix) {
  const bool is_tall = matrix.size(0) > matrix.size(1);
  // A copy, so that no product depends on how the matrix is aligned in its buffer.
  Tensor x = dense::clone(is_tall ? matrix.t() : matrix);
  x.div_(x.norm().clamp_min_(kLeastNorm));
  const auto [a, b, c] = kNewtonSchulz;
  for (int step = 0; step < kNewtonSchulzSteps; ++step) {
    const Tensor gram = dense::product({x}, {x, /*is_transposed=*/true});
    const Tensor polynomial = dense::product({gram}, {gram}).mul_(c).add_(gram * b);
    x = dense::product({polynomial}, {x}).add_(x * a);
  }
  return is_tall ? x.t() : x;
}

// The matrices of one ParameterGroups, each whole, one after another in a buffer.
struct WholeMatrices {
  struct Matrix {
    int64_t offset;
    int64_t rows;
    int64_t cols;
    bool is_needed;  // this rank owns some of it
  };

  WholeMatrices(const OptimizerContext& context, const ParameterGroups& holders)
      : groups(&holders) {
    std::vector<int64_t> own;
    std::vector<int64_t> whole;
    std::vector<int64_t> sent;
    for (const Fragment& fragment : context.layout.fragments()) {
      const Placement& placement = fragment.parameter->placement;
      if (fragment.parameter->groups != groups || !is_muon_matrix(*fragment.parameter)) continue;
      const int64_t cols = placement.cols.global;
      for (const Piece& piece : placement.pieces(fragment.elements)) {
        for (int64_t i = piece.run.begin; i < piece.run.end(); ++i) {
          if (placement.is_split() || holders.tp.rank() == 0) sent.push_back(std::ssize(own));
          own.push_back(fragment.offset + piece.source + i - piece.run.begin);
          whole.push_back(size + (piece.rows.begin + i / piece.cols.size) * cols +
                          piece.cols.begin + i % piece.cols.size);
        }
      }
      matrices.push_back({size, placement.rows.global, cols, fragment.elements.size > 0});
      size += placement.rows.global * cols;
    }
    in_state = context.numerics.upload(own);
    in_buffer = context.numerics.upload(whole);
    to_send = context.numerics.upload(sent);
  }

  const ParameterGroups* groups;
  std::vector<Matrix> matrices;
  int64_t size = 0;
  Tensor in_state;   // for each owned element, its place in the optimizer's flat state
  Tensor in_buffer;  // and in the buffer
  Tensor to_send;    // those of them that no earlier TP rank has too
};

class Muon final : public Optimizer {
 public:
  explicit Muon(const OptimizerContext& context)
      : context_(context),
        adamw_(make_adamw(context)),
        is_muon_(context.by_parameter(is_muon_matrix).to(at::kBool)),
        buffer_(context.zeros()) {
    for (const ParameterGroups* groups : context.layout.groups())
      wholes_.emplace_back(context, *groups);
  }

  // With no gradient for Muon's matrices, AdamW only decays them.
  void update(const Tensor& masters, const Tensor& gradients, int64_t count) override {
    const double momentum = context_.config.momentum;
    adamw_->update(masters, gradients.masked_fill(is_muon_, 0), count);
    const Tensor fresh = gradients.masked_fill(is_muon_.logical_not(), 0).mul_(1 - momentum);
    buffer_.mul_(momentum).add_(fresh);
    // Also under offload the products run on the device: the host's would give other bits.
    const Tensor moves = (buffer_ * momentum).add_(fresh).to(context_.numerics.device);
    for (const WholeMatrices& whole : wholes_) orthogonalize(whole, moves);
    masters.sub_(moves.to(masters.device()));
  }

  NamedTensors state() const override {
    NamedTensors all = adamw_->state();
    all.emplace_back("momentum", buffer_);
    return all;
  }

  bool keeps(const std::string& state, const Parameter& parameter) const override {
    return is_muon_matrix(parameter) == (state == "momentum");
  }

  nlohmann::json settings(const Parameter& parameter) const override {
    if (!is_muon_matrix(parameter)) return adamw_->settings(parameter);
    return {{"algorithm", "muon"},
            {"lr", context_.config.lr},
            {"momentum", context_.config.momentum},
            {"nesterov", true},
            {"weight_decay", context_.weight_decay(parameter)},
            {"match_adamw", true},
            {"ns_steps", kNewtonSchulzSteps},
            {"ns_a", kNewtonSchulz[0]},
            {"ns_b", kNewtonSchulz[1]},
            {"ns_c", kNewtonSchulz[2]},
            {"ns_eps", kLeastNorm}};
  }

 private:
  // Replaces each owned direction in `moves` by its step. Every holder of a part of a matrix
  // orthogonalizes all of it. Each element has one sender, so the sums are exact.
  void orthogonalize(const WholeMatrices& whole, const Tensor& moves) const {
    if (whole.size == 0) return;
    const Tensor buffer = moves.new_zeros({whole.size});
    buffer.index_copy_(0, whole.in_buffer.index_select(0, whole.to_send),
                       moves.index_select(0, whole.in_state.index_select(0, whole.to_send)));
    if (context_.config.dist_opt) whole.groups->replicas.sum("Muon's directions", buffer);
    whole.groups->tp.sum("Muon's directions", buffer);
    for (const auto& [offset, rows, cols, is_needed] : whole.matrices) {
      if (!is_needed) continue;
      const Tensor matrix = dense::view(buffer, {rows, cols}, offset);
      const double size = 0.2 * std::sqrt(static_cast<double>(std::max(rows, cols)));
      matrix.copy_(orthogonalized(matrix).mul_(context_.config.lr * size));
    }
    moves.index_copy_(0, whole.in_state, buffer.index_select(0, whole.in_buffer));
  }

  OptimizerContext context_;
  std::unique_ptr<Optimizer> adamw_;
  Tensor is_muon_;
  Tensor buffer_;
  std::vector<WholeMatrices> wholes_;
};

}  // namespace

std::unique_ptr<Optimizer> make_muon(const OptimizerContext& context) {
  return std::make_unique<Muon>(context);
}

}  // namespace reference
