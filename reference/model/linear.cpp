#include "model/linear.h"

namespace reference {
namespace {

Placement weight_placement(const LinearSpec& spec) {
  const Group& tp = spec.groups.tp;
  if (spec.split == Split::kRow) return {Extent::whole(spec.out), tp.share(spec.in)};
  return {tp.share(spec.out, spec.sections), Extent::whole(spec.in)};
}

Orientations<CastRule> rules_for(const Config& config, const Module& module, TensorKind kind) {
  if (!module.layer) return {};
  const GemmKind along_rows = kind == TensorKind::kGradient ? GemmKind::kDgrad : GemmKind::kFprop;
  const GemmKind down_columns = kind == TensorKind::kWeight ? GemmKind::kDgrad : GemmKind::kWgrad;
  return {cast_rule(config, module.name, *module.layer, along_rows, kind),
          cast_rule(config, module.name, *module.layer, down_columns, kind)};
}

}  // namespace

Linear::Linear(ModelState& state, const LinearSpec& spec)
    : state_(state),
      rank_(state.rank),
      tp_(spec.groups.tp),
      is_expert_(&spec.groups == &rank_.experts),
      module_(spec.module),
      split_(spec.split),
      weight_(spec.head ? *spec.head
                        : state.add({module_, "weight", weight_placement(spec), spec.groups})),
      input_port_(make_port(TensorKind::kActivation, ".input")),
      weight_port_(make_port(TensorKind::kWeight, ".weight")),
      gradient_port_(make_port(TensorKind::kGradient, ".grad_output")) {
  if (rank_.config.fp8_param_gather && weight_port_.quantizer.replaces_values()) {
    weight_.stored_by = &weight_port_.quantizer;
  }
  if (rank_.config.bias && !spec.head && !(is_expert_ && split_ == Split::kRow)) {
    bias_ = &state.add({module_, "bias", Placement::vector(weight_.placement.rows), spec.groups});
    bias_->sums_over_tp = split_ == Split::kRow && rank_.config.sp;
  }
}

Linear::Port Linear::make_port(TensorKind kind, const char* suffix) const {
  const Config& config = rank_.config;
  const bool is_gradient = kind == TensorKind::kGradient;
  const TensorKind split_by_token =
      split_ == Split::kColumn ? TensorKind::kActivation : TensorKind::kGradient;
  const bool has_own_tokens = config.sp && !is_expert_ && kind == split_by_token;
  const bool gathers_after_cast = has_own_tokens && config.sp_fp8_gather;
  const Extent& cols = is_gradient ? weight_.placement.rows : weight_.placement.cols;
  const bool is_split = kind == TensorKind::kWeight ? weight_.placement.is_split()
                                                    : cols.is_split() || gathers_after_cast;
  const Site site{module_.name + suffix, kind, module_, cols, weight_.groups, is_split};
  AmaxHistory& history = is_gradient ? state_.backward_history : state_.forward_history;
  return {site, has_own_tokens && !gathers_after_cast, gathers_after_cast,
          Quantizer(rank_, {site.name, kind, cols, *site.groups, gathers_after_cast, history},
                    rules_for(config, module_, kind))};
}

Extent Linear::rows_of(const Port& port, const Tensor& local, const Pass& pass) const {
  if (port.site.kind == TensorKind::kWeight) return weight_.placement.rows;
  const int64_t parts = port.gathers_after_cast ? tp_.size() : 1;
  const Extent rows = pass.batch.rows_or(local.size(0) * parts);
  return parts == 1 ? rows : rows.part(tp_.rank(), parts);
}

Tensor Linear::forward(const Tensor& x, const Pass& pass) {
  state_.show(module_.name, Flow::kInput, x, pass);
  const Operands inputs = cast(input_port_, x, pass.forward_scales, pass);
  Arriving input = gather(input_port_, inputs.rowwise, /*overlapped=*/true, pass);
  refresh_weight(pass);
  Tensor y = multiply(GemmKind::kFprop, input.wait(), weight_operands_.rowwise, pass);
  if (split_ == Split::kRow) y = reduce(module_.name + " output", y, /*overlapped=*/false).wait();
  if (bias_) dense::add_to(y, state_.use(*bias_, pass));

  pass.save(inputs.columnwise.data);
  if (inputs.columnwise.cast) pass.save(inputs.columnwise.scales.scale_inv);
  if (const Tensor& level = inputs.columnwise.scales.tensor_scale; level.defined())
    pass.save(level);
  return is_partial(Split::kRow) ? y : state_.show(module_.name, Flow::kOutput, y, pass);
}

// With overlap, what wgrad needs is gathered beside dgrad, and dgrad is reduced beside wgrad.
Tensor Linear::backward(const Tensor& dy, const Pass& pass) {
  state_.show(module_.name, Flow::kGradOutput, dy, pass);
  if (bias_) state_.accumulate(*bias_, dense::column_sums(dy, rank_.numerics.wide), pass);
  const Operands gradients = cast(gradient_port_, dy, state_.backward_history.scales(), pass);
  const Operand for_dgrad =
      gather(gradient_port_, gradients.rowwise, /*overlapped=*/false, pass).wait();
  Arriving for_wgrad =
      gradients.columnwise.data.is_same(gradients.rowwise.data)
          ? Arriving{for_dgrad, Pending(for_dgrad.data)}
          : gather(gradient_port_, gradients.columnwise, /*overlapped=*/true, pass);
  Arriving input = gather(input_port_, take_input(pass), /*overlapped=*/true, pass);

  const Tensor partial = multiply(GemmKind::kDgrad, for_dgrad, weight_operands_.columnwise, pass);
  Pending dx = split_ == Split::kColumn
                   ? reduce(module_.name + " dgrad", partial, /*overlapped=*/true)
                   : Pending(partial);
  state_.accumulate(weight_, multiply(GemmKind::kWgrad, for_wgrad.wait(), input.wait(), pass),
                    pass);
  if (is_partial(Split::kColumn)) return dx.wait();
  return state_.show(module_.name, Flow::kGradInput, dx.wait(), pass);
}

Operands Linear::cast(const Port& port, Tensor values, const Scales& delayed, const Pass& pass) {
  if (port.gathers_before_cast) values = tp_.start_gather(port.site.name, values).wait();
  const Extent rows = rows_of(port, values, pass);
  Operands operands = port.quantizer(
      values, rows, {delayed, pass.mode == PassMode::kTrain, pass.batch.first_sample},
      /*with_columnwise=*/pass.mode != PassMode::kEvaluate);
  if (module_.layer && port.site.kind != TensorKind::kWeight) {
    state_.notify(pass, [&](Observer& observer) {
      observer.on_tensor(port.site, rows, values, operands, pass.batch);
    });
  }
  return operands;
}

Linear::Arriving Linear::gather(const Port& port, Operand operand, bool overlapped,
                                const Pass& pass) {
  Pending data(operand.data);
  if (port.gathers_after_cast) {
    data = tp_.start_gather(port.site.name, operand.data,
                            overlapped ? rank_.overlap(Overlap::kTp) : nullptr);
    if (operand.cast) {
      rank_.features.count("sp.fp8_gather");
      operand.tiling = &operand.cast->tiling(pass.batch.rows_or(operand.data.size(0) * tp_.size()));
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
  if (is_new && module_.layer) {
    state_.notify(pass, [&](Observer& observer) {
      observer.on_tensor(weight_port_.site, weight_.placement.rows, values, weight_operands_,
                         pass.batch);
    });
  }
}

Pending Linear::reduce(const std::string& label, const Tensor& partial, bool overlapped) {
  if (is_expert_) return Pending(partial);
  const char* overlap = overlapped ? rank_.overlap(Overlap::kTp) : nullptr;
  if (!rank_.config.sp) return tp_.start_sum(label, partial, overlap);
  rank_.features.count("sp");
  return tp_.start_reduce_scatter(label, partial, overlap);
}

Tensor Linear::multiply(GemmKind kind, const Operand& a, const Operand& b, const Pass& pass) {
  state_.notify(pass,
                [&](Observer& observer) { observer.on_gemm(weight_, kind, a, b, pass.batch); });
  Tensor result = gemm(rank_, kind, a, b);
  state_.notify(pass,
                [&](Observer& observer) { observer.on_product(weight_, kind, a, b, result); });
  return result;
}

Operand Linear::take_input(const Pass& pass) const {
  Operand input;
  input.cast = input_port_.quantizer.columnwise();
  if (input.cast && input.cast->rule().recipe->has_two_levels())
    input.scales.tensor_scale = pass.take();
  if (input.cast) input.scales.scale_inv = pass.take();
  input.data = pass.take();
  if (input.cast) input.tiling = &input.cast->tiling(rows_of(input_port_, input.data, pass));
  return input;
}

}  // namespace reference
