#include "fp8/quantizer.h"

#include "base/error.h"
#include "fp8/nvfp4.h"

namespace reference {

Quantized Operand::quantized() const {
  return {data, *tiling, *cast->rule().format, scales.scale_inv, transposed};
}

Tensor Operand::dequantized(at::ScalarType type) const {
  if (!cast) return dense::as(data, type);
  return cast->device().decode({data, *tiling, *cast->rule().format, inverse_scales()}, type);
}

Tensor Operand::inverse_scales() const {
  if (!scales.tensor_scale.defined()) return scales.scale_inv;
  return scales.scale_inv * cast->device().inverse_scale(scales.tensor_scale);
}

Cast::Cast(Rank& rank, const CastSource& source, CastRule rule, Tile tile)
    : rank_(rank),
      source_(source),
      amax_label_(source.name + " amax"),
      rule_(rule),
      // TransformerEngine scales each rank's shard by itself, unless its codes are gathered.
      ignores_other_ranks_(rank.config.te_scaling && !source.will_be_gathered && tile == Tile{}),
      tilings_(tile, ignores_other_ranks_ ? source.cols.alone() : source.cols, rank.numerics),
      slot_(rule.recipe->is_delayed ? source.history.add_slot(source.name, source.groups) : -1) {}

const Tiling& Cast::tiling(const Extent& rows) const {
  if (rule_.has_hadamard && !rows.is_split())  // the transform pads the rows
    return tilings_.over(Extent::whole(round_up(rows.local(), kNvfp4Block)));
  return ignores_other_ranks_ ? tilings_.over(rows.alone()) : tilings_.over(rows);
}

bool Cast::shares_amax(const Tiling& tiling) const {
  return tiling.straddles_ranks() ||
         (rule_.recipe->has_two_levels() && tiling.placement().is_split());
}

Operand Cast::operator()(Tensor values, const Extent& rows, const CastContext& context,
                         bool with_transposed) const {
  count_use();
  if (rule_.has_hadamard) values = transformed(values, rows);
  const Tiling& tiles = tiling(rows);
  if (rule_.recipe->is_delayed) {  // its scale is known already, and its amax is reduced later
    Scales scales = delayed_scales(context);
    auto [codes, amax, transposed] = device().encode(values, tiles, scales.scale, *rule_.format,
                                                     {.amax = true, .transposed = with_transposed});
    if (context.records_amax) source_.history.observe(slot_, amax);
    return {codes, std::move(scales), this, &tiles, amax, transposed};
  }
  const Tensor amax = device().amax_of(values, tiles);
  if (source_.will_be_gathered || shares_amax(tiles)) source_.groups.tp.max(amax_label_, amax);
  if (spans_token_holders(tiles)) source_.groups.tokens.max(amax_label_, amax);
  Scales scales = choose_scales(amax, context);
  if (rule_.is_stochastic) {
    Tensor codes = encode_stochastically(values, tiles, scales, context);
    return {std::move(codes), std::move(scales), this, &tiles, amax};
  }
  const Encoded encoded =
      device().encode(values, tiles, scales.scale, *rule_.format, {.transposed = with_transposed});
  return {encoded.codes, std::move(scales), this, &tiles, amax, encoded.transposed};
}

// It must not depend on which rows this rank has: all their holders have to agree.
bool Cast::spans_token_holders(const Tiling& tiling) const {
  if (source_.kind == TensorKind::kWeight) return false;
  if (rule_.recipe->has_two_levels()) return true;
  return tiling.is_per_tensor() ? !rank_.config.te_scaling : tiling.tile().rows != 1;
}

std::string Cast::amax_group(const Placement& original) const {
  std::string group = scales_shard_alone(original) ? concat("tp", source_.groups.tp.rank()) : "all";
  const Group& tokens = source_.groups.tokens;
  if (source_.kind == TensorKind::kWeight || tokens.size() == 1) return group;
  return concat(group, " of part ", tokens.rank());
}

Tensor Cast::transformed(const Tensor& values, const Extent& rows) const {
  for (const Range& range : rows.ranges) {
    if (!rows.is_split() || (range.begin % kNvfp4Block == 0 && range.size % kNvfp4Block == 0))
      continue;
    fail("the Hadamard transform mixes 16 tokens, and this rank has a run of ", range.size, " of ",
         source_.name, "; raise seq, or take hadamard out of nvfp4_with");
  }
  rank_.features.count("nvfp4.hadamard");
  return hadamard_transform(values, rank_.numerics);
}

// Each orientation has draws of its own.
Tensor Cast::encode_stochastically(const Tensor& values, const Tiling& tiling, const Scales& scales,
                                   const CastContext& context) const {
  rank_.features.count("nvfp4.stochastic");
  const Random random(rank_.config.seed, concat(source_.name, " rounding ", tiling.tile().rows, " ",
                                                context.first_sample));
  return device().encode_stochastically(values, tiling, scales.scale, *rule_.format,
                                        rounding_draws(random, tiling.placement(), rank_.numerics));
}

Scales Cast::choose_scales(const Tensor& amax, const CastContext& context) const {
  if (rule_.recipe->has_two_levels()) return two_level_scales(device(), amax);
  if (!rule_.recipe->is_delayed) {
    const Tensor scale = rule_.recipe->scale(device(), amax, *rule_.format, rank_.config);
    return {scale, device().inverse_scale(scale)};
  }
  if (context.records_amax) source_.history.observe(slot_, amax);
  return delayed_scales(context);
}

Scales Cast::delayed_scales(const CastContext& context) const {
  const auto own = [&](const Tensor& all) { return dense::view(all, {1, 1}, slot_); };
  return {own(context.delayed.scale), own(context.delayed.scale_inv)};
}

void Cast::count_use() const {
  rank_.features.count(rule_.is_fake ? "fake_quant"
                                     : std::string("fp8.") + name_of(rule_.recipe->kind));
}

Tensor Cast::encode(const Tensor& values, const Tiling& tiling, const Scales& scales) const {
  count_use();
  return device().encode(values, tiling, scales.scale, *rule_.format, {}).codes;
}

Quantizer::Quantizer(Rank& rank, const CastSource& source, Orientations<CastRule> rules) {
  const auto make = [&](const CastRule& rule, bool transposed) -> std::shared_ptr<const Cast> {
    if (!rule.recipe) return nullptr;
    const Tile tile = rule.recipe->tile(source.kind, rank.config);
    if (transposed && rule == rules.rowwise && tile == tile.transposed()) return casts_.rowwise;
    return std::make_shared<const Cast>(rank, source, rule, transposed ? tile.transposed() : tile);
  };
  casts_.rowwise = make(rules.rowwise, false);
  casts_.columnwise = make(rules.columnwise, true);
  // Codes that are gathered, or saved as an activation's are, are transposed where they are used.
  transposes_ = rank.device.has_tensor_cores() && !rank.numerics.exact && rules.columnwise.format &&
                rules.columnwise.format->fp8_type && !source.will_be_gathered &&
                source.kind != TensorKind::kActivation;
}

Operands Quantizer::operator()(const Tensor& values, const Extent& rows, const CastContext& context,
                               bool with_columnwise) const {
  const auto apply = [&](const Cast* cast) {
    if (!cast) return Operand{values};
    return (*cast)(values, rows, context, transposes_ && with_columnwise && cast == columnwise());
  };
  Operands operands{apply(rowwise())};
  if (with_columnwise) {
    operands.columnwise = columnwise() == rowwise() ? operands.rowwise : apply(columnwise());
  }
  return operands;
}

bool Quantizer::replaces_values() const {
  const auto is_real = [](const Cast* cast) { return cast && !cast->rule().is_fake; };
  return is_real(rowwise()) && is_real(columnwise());
}

namespace {

// An fp32 product of bf16 values is what bf16 instructions would give.
Tensor high_precision_values(const Rank& rank, const Operand& operand) {
  const Numerics& numerics = rank.numerics;
  const Tensor data =
      operand.cast ? dense::as(operand.dequantized(numerics.wide), numerics.model) : operand.data;
  return dense::as(data, rank.device.has_bf16_products() ? numerics.model : numerics.wide);
}

}  // namespace

Tensor gemm(Rank& rank, GemmKind kind, const Operand& a, const Operand& b) {
  const Numerics& numerics = rank.numerics;
  const at::ScalarType result = kind == GemmKind::kWgrad ? numerics.wide : numerics.model;
  const bool turns_a = kind == GemmKind::kWgrad;
  const bool turns_b = kind != GemmKind::kFprop;
  if (!a.cast || a.cast->rule().is_fake) {
    return dense::as(dense::product({high_precision_values(rank, a), turns_a},
                                    {high_precision_values(rank, b), !turns_b}),
                     result);
  }

  rank.features.count("fp8");
  rank.features.count(std::string("fp8.") + name_of(kind));
  const Factor left{a.quantized(), turns_a, a.cast->has_routed_rows()};
  const Factor right{b.quantized(), turns_b, b.cast->has_routed_rows()};
  if (!numerics.exact) {
    const bool fast = kind == GemmKind::kFprop && a.cast->rule().recipe->fast_accumulation;
    if (auto product = rank.device.multiply_on_tensor_cores(left, right, result, fast)) {
      rank.features.count("fp8.tensor_cores");
      return *std::move(product);
    }
  }
  // With no tokens there is nothing that a kernel could have multiplied.
  if (a.data.numel() > 0) rank.features.count("fp8.emulated");
  const Tensor product = rank.device.multiply(left, right, numerics.wide);
  // Codes times their tiles' E4M3 scales add up exactly, so the second level comes afterwards.
  for (const Operand* operand : {&a, &b}) {
    const Tensor& level = operand->scales.tensor_scale;
    if (level.defined()) product.mul_(rank.device.inverse_scale(level).to(numerics.wide));
  }
  return dense::as(product, result);
}

}  // namespace reference
