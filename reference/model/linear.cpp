#include "model/linear.h"

#include "fp8/gemm.h"

namespace reference {
namespace {

Placement weight_placement(const Rank& rank, const LinearSpec& spec) {
  if (spec.split == Split::kRow) return {Extent::whole(spec.out), rank.tp_share(spec.in)};
  return {rank.tp_share(spec.out, spec.sections), Extent::whole(spec.in)};
}

Orientations<CastRule> rules_for(const Config& config, const LinearSpec& spec, TensorKind kind) {
  if (spec.head) return {};
  const GemmKind along_rows = kind == TensorKind::kGradient ? GemmKind::kDgrad : GemmKind::kFprop;
  const GemmKind down_columns = kind == TensorKind::kWeight ? GemmKind::kDgrad : GemmKind::kWgrad;
  return {cast_rule(config, spec.name, spec.layer, along_rows, kind),
          cast_rule(config, spec.name, spec.layer, down_columns, kind)};
}

}  // namespace

Linear::Linear(ModelState& state, const LinearSpec& spec)
    : state_(state),
      rank_(state.rank),
      name_(spec.name),
      split_(spec.split),
      is_head_(spec.head != nullptr),
      weight_(spec.head
                  ? *spec.head
                  : state.add({spec.name + ".weight", weight_placement(rank_, spec), spec.order})),
      input_port_(make_port(spec, TensorKind::kActivation)),
      weight_port_(make_port(spec, TensorKind::kWeight)),
      gradient_port_(make_port(spec, TensorKind::kGradient)) {
  if (rank_.config.fp8_param_gather && weight_port_.quantizer.replaces_values()) {
    weight_.stored_by = &weight_port_.quantizer;
  }
  if (rank_.config.bias && !is_head_) {
    bias_ = &state.add({.name = spec.name + ".bias",
                        .placement = Placement::vector(weight_.placement.rows),
                        .order = spec.order,
                        .sums_over_tp = split_ == Split::kRow && rank_.config.sequence_parallel()});
  }
}

Linear::Port Linear::make_port(const LinearSpec& spec, TensorKind kind) const {
  const Config& config = rank_.config;
  Site site{name_ + ".weight", kind, weight_.placement, spec.order};
  bool has_own_tokens = false;
  if (kind != TensorKind::kWeight) {
    const bool is_input = kind == TensorKind::kActivation;
    has_own_tokens = config.sequence_parallel() && is_input == (split_ == Split::kColumn);
    site.name = name_ + (is_input ? ".input" : ".grad_output");
    site.placement = {has_own_tokens && config.sp_fp8_gather ? rank_.own_tokens()
                                                             : Extent::whole(config.tokens()),
                      is_input ? weight_.placement.cols : weight_.placement.rows};
  }
  const bool gathers_after_cast = has_own_tokens && config.sp_fp8_gather;
  AmaxHistory& history =
      kind == TensorKind::kGradient ? state_.backward_history : state_.forward_history;
  return {site, has_own_tokens && !gathers_after_cast, gathers_after_cast,
          Quantizer(rank_, site.name, kind, rules_for(config, spec, kind), site.placement, history,
                    gathers_after_cast)};
}

Tensor Linear::forward(const Tensor& x, const Pass& pass) {
  const Operands inputs = cast(input_port_, x, pass.forward_scales, pass);
  Arriving input = gather(input_port_, inputs.rowwise, /*overlapped=*/true);
  refresh_weight(pass);
  Tensor y = multiply(GemmKind::kFprop, input.wait(), weight_operands_.rowwise, pass);
  if (split_ == Split::kRow) y = reduce(name_ + " output", y, /*overlapped=*/false).wait();
  if (bias_) dense::add_to(y, state_.use(*bias_, pass));

  pass.save(inputs.columnwise.data);
  if (inputs.columnwise.cast) pass.save(inputs.columnwise.scales.scale_inv);
  return y;
}

// With overlap, what wgrad needs is gathered beside dgrad, and dgrad is reduced beside wgrad.
Tensor Linear::backward(const Tensor& dy, const Pass& pass) {
  if (bias_) state_.accumulate(*bias_, dense::column_sums(dy, rank_.numerics.wide), pass);
  const Operands gradients = cast(gradient_port_, dy, state_.backward_history.scales(), pass);
  const Operand for_dgrad = gather(gradient_port_, gradients.rowwise, /*overlapped=*/false).wait();
  Arriving for_wgrad = gradients.columnwise.data.is_same(gradients.rowwise.data)
                           ? Arriving{for_dgrad, Pending(for_dgrad.data)}
                           : gather(gradient_port_, gradients.columnwise, /*overlapped=*/true);
  Arriving input = gather(input_port_, take_input(pass), /*overlapped=*/true);

  const Tensor partial = multiply(GemmKind::kDgrad, for_dgrad, weight_operands_.columnwise, pass);
  Pending dx = split_ == Split::kColumn ? reduce(name_ + " dgrad", partial, /*overlapped=*/true)
                                        : Pending(partial);
  state_.accumulate(weight_, multiply(GemmKind::kWgrad, for_wgrad.wait(), input.wait(), pass),
                    pass);
  return dx.wait();
}

Operands Linear::cast(const Port& port, Tensor values, const Scales& delayed, const Pass& pass) {
  if (port.gathers_before_cast) values = rank_.tp.start_gather(port.site.name, values).wait();
  Operands operands = port.quantizer(values, {delayed, pass.mode == PassMode::kTrain},
                                     /*with_columnwise=*/pass.mode != PassMode::kEvaluate);
  if (!is_head_ && port.site.kind != TensorKind::kWeight) {
    state_.notify(pass, [&](Observer& observer) {
      observer.on_tensor(port.site, values, operands, pass.batch);
    });
  }
  return operands;
}

Linear::Arriving Linear::gather(const Port& port, Operand operand, bool overlapped) {
  Pending data(operand.data);
  if (port.gathers_after_cast) {
    data = rank_.tp.start_gather(port.site.name, operand.data,
                                 overlapped ? rank_.overlap("tp", "overlap.tp") : nullptr);
    if (operand.cast) {
      rank_.features.count("sp.fp8_gather");
      operand.tiling = operand.cast->gathered_tiling();
    }
  }
  return {std::move(operand), std::move(data)};
}

const Operand& Linear::Arriving::wait() {
  operand.data = data.wait();
  return operand;
}

void Linear::refresh_weight(const Pass& pass) {
  const Tensor& values = state_.use(weight_, pass);
  const bool is_new = pass.batch.is_first && pass.mode != PassMode::kReplay;
  if (weight_.stored_by) {
    weight_operands_ = weight_.fp8;
  } else if (is_new || !rank_.config.fp8_weight_cache) {
    weight_operands_ = cast(weight_port_, values, pass.forward_scales, pass);
  } else if (weight_operands_.rowwise.cast || weight_operands_.columnwise.cast) {
    rank_.features.count("fp8_weight_cache");
  }
  if (is_new && !is_head_) {
    state_.notify(pass, [&](Observer& observer) {
      observer.on_tensor(weight_port_.site, values, weight_operands_, pass.batch);
    });
  }
}

Pending Linear::reduce(const std::string& label, const Tensor& partial, bool overlapped) {
  const char* overlap = overlapped ? rank_.overlap("tp", "overlap.tp") : nullptr;
  if (!rank_.config.sequence_parallel()) return rank_.tp.start_sum(label, partial, overlap);
  rank_.features.count("sp");
  return rank_.tp.start_reduce_scatter(label, partial, overlap);
}

Tensor Linear::multiply(GemmKind kind, const Operand& a, const Operand& b, const Pass& pass) {
  state_.notify(pass, [&](Observer& observer) {
    observer.on_gemm(weight_port_.site, kind, a, b, pass.batch);
  });
  return gemm(rank_, kind, a, b);
}

Operand Linear::take_input(const Pass& pass) const {
  Operand input;
  input.cast = input_port_.quantizer.columnwise();
  if (input.cast) {
    input.scales.scale_inv = pass.take();
    input.tiling = &input.cast->tiling();
  }
  input.data = pass.take();
  return input;
}

}  // namespace reference
