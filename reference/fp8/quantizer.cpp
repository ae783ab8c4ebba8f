#include "fp8/quantizer.h"

#include "fp8/cast.h"

namespace reference {

Tensor Operand::dequantized(at::ScalarType type) const {
  return cast ? decode(data, *tiling, scales.scale_inv, *cast->rule().format, type)
              : dense::as(data, type);
}

Cast::Cast(Rank& rank, const std::string& name, CastRule rule, Tile tile,
           const Placement& placement, AmaxHistory& history, bool will_be_gathered)
    : rank_(rank),
      amax_label_(name + " amax"),
      rule_(rule),
      tiling_(tile, placement, rank.numerics),
      history_(history),
      slot_(rule.recipe->is_delayed ? history.add_slot(name) : -1) {
  if (will_be_gathered) {
    gathered_tiling_.emplace(tile, Placement::whole(placement.rows.global, placement.cols.global),
                             rank.numerics);
  }
}

Operand Cast::operator()(const Tensor& values, const CastContext& context,
                         bool with_transposed) const {
  count_use();
  if (rule_.recipe->is_delayed) {  // its scale is known already, and its amax is reduced later
    Scales scales = delayed_scales(context);
    auto [codes, amax, transposed] = fused_cast(values, tiling_, scales.scale, *rule_.format,
                                                {.amax = true, .transposed = with_transposed});
    if (context.records_amax) history_.observe(slot_, amax);
    return {codes, std::move(scales), this, &tiling_, amax, transposed};
  }
  const Tensor amax = amax_of(values, tiling_);
  // A microbatch's tensors are held by its TP group alone.
  if (gathered_tiling_ || tiling_.straddles_ranks()) rank_.tp.max(amax_label_, amax);
  Scales scales = choose_scales(amax, context);
  const Encoded encoded =
      fused_cast(values, tiling_, scales.scale, *rule_.format, {.transposed = with_transposed});
  return {encoded.codes, std::move(scales), this, &tiling_, amax, encoded.transposed};
}

Scales Cast::choose_scales(const Tensor& amax, const CastContext& context) const {
  if (!rule_.recipe->is_delayed) {
    const Tensor scale = rule_.recipe->scale(amax, *rule_.format, rank_.config);
    return {scale, inverse_scale(scale)};
  }
  if (context.records_amax) history_.observe(slot_, amax);
  return delayed_scales(context);
}

Scales Cast::delayed_scales(const CastContext& context) const {
  const auto own = [&](const Tensor& all) { return dense::view(all, {1, 1}, slot_); };
  return {own(context.delayed.scale), own(context.delayed.scale_inv)};
}

void Cast::count_use() const {
  rank_.features.count(rule_.is_fake ? "fake_quant" : "fp8." + std::string(rule_.recipe->name));
}

Tensor Cast::encode(const Tensor& values, const Scales& scales) const {
  count_use();
  return reference::encode(values, tiling_, scales.scale, *rule_.format);
}

Quantizer::Quantizer(Rank& rank, const std::string& name, TensorKind kind,
                     Orientations<CastRule> rules, const Placement& placement, AmaxHistory& history,
                     bool will_be_gathered) {
  const auto make = [&](const CastRule& rule, bool transposed) -> std::shared_ptr<const Cast> {
    if (!rule.recipe) return nullptr;
    const Tile tile = rule.recipe->tile(kind, rank.config);
    if (transposed && rule == rules.rowwise && tile == tile.transposed()) return casts_.rowwise;
    // TransformerEngine scales each rank's shard by itself, unless its codes are gathered.
    const bool alone = rank.config.te_scaling && !will_be_gathered && tile == Tile{};
    return std::make_shared<const Cast>(rank, name, rule, transposed ? tile.transposed() : tile,
                                        alone ? placement.alone() : placement, history,
                                        will_be_gathered);
  };
  casts_.rowwise = make(rules.rowwise, false);
  casts_.columnwise = make(rules.columnwise, true);
  // Codes that are gathered, or saved as an activation's are, are transposed where they are used.
  transposes_ =
      rank.cuda && !rank.numerics.exact && !will_be_gathered && kind != TensorKind::kActivation;
}

Operands Quantizer::operator()(const Tensor& values, const CastContext& context,
                               bool with_columnwise) const {
  const auto apply = [&](const Cast* cast) {
    if (!cast) return Operand{values};
    return (*cast)(values, context, transposes_ && with_columnwise && cast == columnwise());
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

}  // namespace reference
