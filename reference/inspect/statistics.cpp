#include "inspect/statistics.h"

#include <cmath>

namespace reference {
namespace {

using Totals = std::map<std::string, double>;

constexpr Tile kRangeBlock{1, 32};

// The largest of these gives the smallest magnitude that is not zero.
Tensor inverses(const Tensor& magnitudes) {
  return magnitudes.reciprocal().masked_fill_(magnitudes.eq(0), 0);
}

// A rank may have none of an expert's tokens.
Tensor largest_of(const Tensor& values) {
  return values.numel() > 0 ? dense::largest(values) : values.new_full({}, -INFINITY);
}

double log_ratio(double ratio) {
  return ratio > 1 ? std::log2(ratio) : 0;
}

void derive_value_statistics(const Totals& totals, Totals& values) {
  const double count = totals.at("count");
  const double mean = totals.at("sum") / count;
  const double amax = std::max(totals.at("max"), totals.at("-min"));
  const double deviations = std::max(0.0, totals.at("squares") - count * mean * mean);
  values.insert({{"min", -totals.at("-min")},
                 {"max", totals.at("max")},
                 {"mean", mean},
                 {"std", count > 1 ? std::sqrt(deviations / (count - 1)) : 0},
                 {"l1_norm", totals.at("magnitudes")},
                 {"l2_norm", std::sqrt(totals.at("squares"))},
                 {"cur_amax", amax},
                 {"dynamic_range", log_ratio(amax * totals.at("1/smallest"))},
                 {"max_blockwise_dynamic_range", log_ratio(totals.at("block ratio"))}});
}

Totals derive_statistics(const Totals& totals) {
  Totals values;
  if (totals.contains("count")) derive_value_statistics(totals, values);
  for (const std::string suffix : {"", "_columnwise"}) {
    const auto derive = [&](const char* name, const char* total, double factor) {
      if (totals.contains(total + suffix))
        values[name + suffix] = factor * totals.at(total + suffix);
    };
    derive("scale_inv_max", "scale_inv", 1);
    derive("scale_inv_min", "-scale_inv", -1);
    // It skips the zeros that two levels of scales can give, and so may find none.
    std::erase_if(values, [&](const auto& entry) {
      return entry.first == "scale_inv_min" + suffix && std::isinf(entry.second);
    });
    if (!totals.contains("count")) continue;
    derive("underflows%", "underflows", 100 / totals.at("count"));
    derive("overflows%", "overflows", 100 / totals.at("count"));
    derive("mse", "errors", 1 / totals.at("count"));
  }
  return values;
}

}  // namespace

void Statistics::Partials::add(const std::string& name, const Tensor& value) {
  Tensor& total = sums[name];
  total = total.defined() ? dense::add(total, value) : dense::as(value, at::kDouble);
}

void Statistics::Partials::raise(const std::string& name, const Tensor& value) {
  Tensor& largest = maxima[name];
  largest = largest.defined() ? dense::larger(largest, value) : value;
}

bool Statistics::wants(const Config& config, const Site& site, int64_t step) {
  return config.inspect && step >= config.inspect_start &&
         (config.inspect_end == 0 || step <= config.inspect_end) &&
         (step - config.inspect_start) % config.inspect_freq == 0 &&
         config.inspect_tensors.has(site.kind) && config.inspect_layers.matches(site.module.name);
}

void Statistics::on_tensor(const Site& site, const Extent& rows, const Tensor& values,
                           const Operands& operands, const Microbatch& /*batch*/) {
  if (!wants(rank_.config, site, step_)) return;
  rank_.features.count("inspect");
  Partials& partials =
      entries_.try_emplace(site.name, Entry{&site, counts_here(site)}).first->second.partials;
  const Tensor x = values.defined() ? dense::as(values, at::kDouble) : values;
  if (x.defined()) measure_values(site, rows, x, partials);
  measure_cast(x, operands.rowwise, "", partials);
  if (operands.columnwise.cast != operands.rowwise.cast)
    measure_cast(x, operands.columnwise, "_columnwise", partials);
}

void Statistics::measure_values(const Site& site, const Extent& rows, const Tensor& x,
                                Partials& partials) {
  const Tensor magnitudes = x.abs();
  partials.add("count", x.new_full({}, x.numel()));
  partials.add("sum", dense::total(x));
  partials.add("squares", dense::total(dense::multiply(x, x)));
  partials.add("magnitudes", dense::total(magnitudes));
  partials.raise("max", largest_of(x));
  partials.raise("-min", largest_of(x.neg()));

  const Tiling& blocks = blocks_.try_emplace(site.name, kRangeBlock, site.cols, rank_.numerics)
                             .first->second.over(rows);
  const Tensor extremes = at::stack({rank_.device.tile_max(magnitudes, blocks),
                                     rank_.device.tile_max(inverses(magnitudes), blocks)});
  if (blocks.straddles_ranks()) site.groups->tp.max(site.name + " block extremes", extremes);
  partials.raise("1/smallest", largest_of(extremes[1]));
  partials.raise("block ratio", largest_of(dense::multiply(extremes[0], extremes[1])));
}

void Statistics::measure_cast(const Tensor& x, const Operand& operand, const std::string& suffix,
                              Partials& partials) {
  // After the Hadamard transform, codes do not stand for the tensor's elements.
  if (!operand.cast || operand.cast->rule().has_hadamard) return;
  // Spreading leaves out the grid's entries for other ranks' tiles.
  Tensor scale_inv = operand.tiling->spread(operand.inverse_scales()).to(at::kDouble);
  if (operand.data.numel() == 0) scale_inv = scale_inv.new_zeros({1});  // an idle expert has none
  partials.raise("scale_inv" + suffix, largest_of(scale_inv));
  partials.raise("-scale_inv" + suffix,
                 dense::smallest(scale_inv.masked_fill(scale_inv.eq(0), INFINITY)).neg_());
  if (!x.defined()) return;
  const CastRule& rule = operand.cast->rule();
  // Negative zero is zero too.
  const Tensor nonzero_codes =
      operand.data.bitwise_and(rule.format->magnitude_mask()).count_nonzero();
  partials.add("underflows" + suffix, x.count_nonzero() - nonzero_codes);
  const Tensor errors = operand.dequantized(at::kDouble);
  dense::subtract_from(errors, x);
  partials.add("errors" + suffix, dense::total(dense::multiply(errors, errors)));
  if (rule.recipe->is_delayed)
    partials.add("overflows" + suffix, x.abs().gt(scale_inv * rule.format->max).sum());
}

bool Statistics::counts_here(const Site& site) const {
  return (site.is_split_over_tp || site.groups->tp.rank() == 0) &&
         (site.kind != TensorKind::kWeight || site.groups->replicas.rank() == 0);
}

std::vector<Statistics::Report> Statistics::finish_step() {
  std::vector<Report> reports;
  reduce(rank_.dense, reports);
  reduce(rank_.experts, reports);
  entries_.clear();
  return reports;
}

void Statistics::reduce(const ParameterGroups& groups, std::vector<Report>& reports) {
  std::vector<const Entry*> entries;
  for (const auto& [tensor, entry] : entries_) {
    if (entry.site->groups == &groups) entries.push_back(&entry);
  }
  if (entries.empty()) return;
  const Tensor zero = at::zeros({}, rank_.numerics.options(at::kDouble));
  std::vector<Tensor> sums{zero};  // never empty
  std::vector<Tensor> maxima;
  for (const Entry* entry : entries) {
    for (const auto& [name, sum] : entry->partials.sums)
      sums.push_back(entry->counts_here ? sum : zero);
    for (const auto& [name, largest] : entry->partials.maxima) maxima.push_back(largest);
  }
  std::vector<Tensor> packed{at::stack(sums), at::stack(maxima)};
  groups.all.sum("statistics' sums", packed[0]);
  groups.all.max("statistics' maxima", packed[1]);
  packed = to_host(std::move(packed));

  const double* next_sum = packed[0].const_data_ptr<double>() + 1;
  const double* next_largest = packed[1].const_data_ptr<double>();
  for (const Entry* entry : entries) {
    Totals totals;
    for (const auto& [name, sum] : entry->partials.sums) totals[name] = *next_sum++;
    for (const auto& [name, largest] : entry->partials.maxima) totals[name] = *next_largest++;
    if (totals.contains("count") && totals.at("count") == 0) continue;
    reports.push_back({entry->site, derive_statistics(totals)});
  }
}

}  // namespace reference
