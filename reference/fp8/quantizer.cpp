#include "fp8/quantizer.h"

namespace reference {

Quantized Operand::quantized() const {
  return {data, *tiling, *cast->rule().format, scales.scale_inv, transposed};
}

Tensor Operand::dequantized(at::ScalarType type) const {
  return cast ? cast->device().decode(quantized(), type) : dense::as(data, type);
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
  return ignores_other_ranks_ ? tilings_.over(rows.alone()) : tilings_.over(rows);
}

Operand Cast::operator()(const Tensor& values, const Extent& rows, const CastContext& context,
                         bool with_transposed) const {
  count_use();
  const Tiling& tiles = tiling(rows);
  if (rule_.recipe->is_delayed) {  // its scale is known already, and its amax is reduced later
    Scales scales = delayed_scales(context);
    auto [codes, amax, transposed] = device().encode(values, tiles, scales.scale, *rule_.format,
                                                     {.amax = true, .transposed = with_transposed});
    if (context.records_amax) source_.history.observe(slot_, amax);
    return {codes, std::move(scales), this, &tiles, amax, transposed};
  }
  const Tensor amax = device().amax_of(values, tiles);
  if (source_.will_be_gathered || tiles.straddles_ranks()) source_.groups.tp.max(amax_label_, amax);
  if (spans_token_holders(tiles)) source_.groups.tokens.max(amax_label_, amax);
  Scales scales = choose_scales(amax, context);
  const Encoded encoded =
      device().encode(values, tiles, scales.scale, *rule_.format, {.transposed = with_transposed});
  return {encoded.codes, std::move(scales), this, &tiles, amax, encoded.transposed};
}

// It must not depend on which rows this rank has: all their holders have to agree.
bool Cast::spans_token_holders(const Tiling& tiling) const {
  if (source_.kind == TensorKind::kWeight) return false;
  return tiling.is_per_tensor() ? !rank_.config.te_scaling : tiling.tile().rows != 1;
}

std::string Cast::amax_group(const Placement& original) const {
  std::string group = scales_shard_alone(original) ? concat("tp", source_.groups.tp.rank()) : "all";
  const Group& tokens = source_.groups.tokens;
  if (source_.kind == TensorKind::kWeight || tokens.size() == 1) return group;
  return concat(group, " of part ", tokens.rank());
}

Scales Cast::choose_scales(const Tensor& amax, const CastContext& context) const {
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
  transposes_ = rank.device.has_tensor_cores() && !rank.numerics.exact &&
                !source.will_be_gathered && source.kind != TensorKind::kActivation;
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
  return dense::as(rank.device.multiply(left, right, numerics.wide), result);
}

}  // namespace reference
