#include "train/capture.h"

#include <algorithm>

#include "base/error.h"
#include "inspect/statistics.h"

namespace reference {
namespace {

// The record derives `kind` and `pass` from each role that it knows.
nlohmann::json tensor_line(const std::string& name, const std::string& role, const Module& module) {
  return {{"name", name}, {"role", role}, {"module", module.name}, {"order", module.order}};
}

// The entries of a global grid that a piece's box touches.
Tensor scales_under(const Tensor& grid, Tile tile, const Piece& piece) {
  const auto narrow = [](const Tensor& scales, int64_t dim, int64_t size, Range range) {
    return size == 0 ? scales : scales.slice(dim, range.begin / size, divide_up(range.end(), size));
  };
  return narrow(narrow(grid, 0, tile.rows, piece.rows), 1, tile.cols, piece.cols);
}

// A power of two's fp32 exponent field is its E8M0 byte, also for 2^-127.
Tensor e8m0_bytes(const Tensor& powers) {
  return powers.view(at::kInt).bitwise_right_shift(23).to(at::kByte);
}

void describe_scales(const Operand& operand, const Piece& piece, nlohmann::json& line,
                     Record& record) {
  const Tile tile = operand.tiling->tile();
  const Tensor scale_inv = scales_under(operand.scales.scale_inv, tile, piece);
  if (operand.cast->rule().recipe->has_e8m0_scales) {
    line["scale_inv"] = record.store(e8m0_bytes(scale_inv));
  } else if (operand.scales.tensor_scale.defined()) {
    line["scale_inv"] = record.store(scale_inv.to(scalar_type(kE4M3)));
    line["tensor_scale"] = record.store(operand.scales.tensor_scale);
  } else {
    line["scale"] = record.store(scales_under(operand.scales.scale, tile, piece));
    line["scale_inv"] = record.store(scale_inv);
  }
  if (operand.tiling->is_per_tensor()) return;
  line["block"] = {tile.rows, tile.cols};
  line["block_offset"] = {tile.rows == 0 ? 0 : piece.rows.begin % tile.rows,
                          tile.cols == 0 ? 0 : piece.cols.begin % tile.cols};
}

}  // namespace

// The stages that read the inputs record them.
void Capture::begin_step(int64_t step, const std::vector<Microbatch>& batches) {
  step_ = step;
  is_active_ = rank_.config.captures(step);
  if (!is_active_ || rank_.tp.rank() != 0) return;
  for (const Microbatch& batch : batches) {
    const auto take = [&](const char* name, const Tensor& values) {
      add({{"name", name}, {"role", "input"}}, {batch.rows_or(values.numel()), Extent::whole(1)},
          {values}, &batch);
    };
    if (rank_.pp.rank() == 0) take("tokens", batch.inputs);
    if (rank_.pp.rank() != rank_.pp.size() - 1) continue;
    take("labels", batch.targets);
    take("loss_mask", batch.loss_weights.gt(0).to(at::kByte));
  }
}

// The optimizer's state is taken once: a fault in it stays until the last step.
void Capture::before_update(const Masters& masters, const Tensor& gradients) {
  if (!is_active_) return;
  add_fragments({{"role", "master"}}, masters.values());
  add_fragments({{"role", "grad"}}, gradients);
  if (step_ < rank_.config.steps) return;
  for (const auto& [name, values] : masters.optimizer().state())
    add_fragments({{"role", name}, {"kind", "state"}}, values, &masters.optimizer());
}

// The masters are left out if the next step's show them.
void Capture::after_update(const Masters& masters, const std::deque<Buffer>& buffers) {
  if (!is_active_) return;
  for (const Buffer& buffer : buffers) {
    add(tensor_line(buffer.name, "buffer", buffer.module),
        Placement::vector(Extent::whole(buffer.value.numel())), {buffer.value});
  }
  if (step_ == rank_.config.last_step() || !rank_.config.captures(step_ + 1))
    add_fragments({{"role", "updated"}}, masters.values());
}

void Capture::add_fragments(const nlohmann::json& description, const Tensor& flat_state,
                            const Optimizer* keeper) {
  const Tensor copy = dense::clone(flat_state);
  for (const Fragment& fragment : layout_.fragments()) {
    const Parameter& parameter = *fragment.parameter;
    if (fragment.elements.size == 0) continue;
    if (keeper && !keeper->keeps(description.at("role"), parameter)) continue;
    nlohmann::json line = tensor_line(parameter.name, description.at("role"), parameter.module);
    line.update(description);
    items_.push_back(
        {std::move(line), parameter.placement, fragment.elements, {fragment.in(copy)}});
  }
}

// An item has one range of columns; the gradient of SwiGLU's gate and up has two.
void Capture::add(nlohmann::json line, const Placement& placement, const Operand& operand,
                  const Microbatch* rows_of) {
  std::optional<int64_t> first_sample;
  std::vector<int64_t> routed;
  if (rows_of) {
    line["microbatch"] = rows_of->index;
    first_sample = rows_of->first_sample;
    routed = rows_of->routed;
  }
  Operand copy = operand;
  if (operand.cast) {
    copy.scales = {dense::clone(operand.scales.scale), dense::clone(operand.scales.scale_inv),
                   operand.scales.tensor_scale};
    if (rank_.config.te_scaling) line["group"] = operand.cast->amax_group(placement);
  }
  const int64_t count = std::ssize(placement.cols.ranges);
  const std::vector<Tensor> sections =
      count == 1 ? std::vector{operand.data} : operand.data.chunk(count, -1);
  for (size_t section = 0; section < sections.size(); ++section) {
    Placement part = placement;
    part.cols.ranges = {placement.cols.ranges[section]};
    copy.data = dense::flat(dense::clone(sections[section]));
    items_.push_back({line, std::move(part), {0, copy.data.numel()}, copy, first_sample, routed});
  }
}

void Capture::on_tensor(const Site& site, const Extent& rows, const Tensor& values,
                        const Operands& operands, const Microbatch& batch) {
  if (!is_active_ || site.kind == TensorKind::kWeight) return;
  if (rank_.config.capture_activations) {
    rank_.features.count("capture_activations");
  } else if (!Statistics::wants(rank_.config, site, step_)) {
    return;
  }
  const auto take = [&](const char* suffix, const Operand& operand) {
    add(tensor_line(site.name, concat(name_of(site.kind), suffix), site.module), {rows, site.cols},
        operand, &batch);
  };
  take("", {values});
  if (operands.rowwise.cast) take("_fp8", operands.rowwise);
  if (operands.columnwise.cast && operands.columnwise.cast != operands.rowwise.cast) {
    if (operands.columnwise.data.size(0) != values.size(0)) return;  // padding has no place here
    take("_fp8_columnwise", operands.columnwise);
  }
}

// The bytes of the first and of the last microbatch: if they differ, the harness sees replicas that
// do.
void Capture::on_gemm(const Parameter& weight, GemmKind kind, const Operand& /*a*/,
                      const Operand& b, const Microbatch& batch) {
  if (!is_active_ || kind == GemmKind::kWgrad || !b.cast || !(batch.is_first || batch.is_last))
    return;
  nlohmann::json line =
      tensor_line(weight.name, kind == GemmKind::kFprop ? "fp8" : "fp8_columnwise", weight.module);
  if (!rank_.numerics.exact) line["via"] = "BF16";
  add(std::move(line), weight.placement, b);
}

void Capture::on_use(const Parameter& parameter, const Microbatch& batch) {
  const bool is_master = rank_.numerics.exact && !rank_.config.dist_opt;
  if (!is_active_ || is_master || !batch.is_first || parameter.stored_by) return;
  add(tensor_line(parameter.name, "param", parameter.module), parameter.placement,
      {parameter.value});
}

void Capture::move_to_host() {
  std::vector<Tensor*> places;
  for (Item& item : items_) {
    places.push_back(&item.operand.data);
    if (item.operand.cast)
      places.insert(places.end(), {&item.operand.scales.scale, &item.operand.scales.scale_inv});
    if (item.operand.scales.tensor_scale.defined())
      places.push_back(&item.operand.scales.tensor_scale);
  }
  std::vector<Tensor> tensors;
  tensors.reserve(places.size());
  for (const Tensor* place : places) tensors.push_back(*place);
  tensors = to_host(std::move(tensors));
  for (size_t i = 0; i < places.size(); ++i) *places[i] = tensors[i];
}

bool Capture::repeats_earlier(size_t index) const {
  const Item& item = items_[index];
  return item.operand.cast && !item.first_sample &&
         std::any_of(&items_.front(), &item, [&](const Item& earlier) {
           return earlier.operand.cast == item.operand.cast && earlier.line == item.line &&
                  earlier.operand.data.equal(item.operand.data) &&
                  earlier.operand.scales.scale_inv.equal(item.operand.scales.scale_inv);
         });
}

// The sample, counted over the whole run, and the token of each of those rows of a microbatch.
const std::string& Capture::rows_key(const Item& item, Range rows) {
  const int64_t seq = rank_.config.seq;
  std::vector<int64_t> pairs;
  for (int64_t row = rows.begin; row < rows.end(); ++row) {
    const int64_t token = item.routed.empty() ? row : item.routed[row];
    pairs.insert(pairs.end(), {item.first_sample.value_or(0) + token / seq, token % seq});
  }
  std::string& key = rows_keys_[pairs];
  if (key.empty()) key = record_.store(dense::view(at::tensor(pairs), {rows.size, 2}));
  return key;
}

void Capture::write(const Item& item) {
  const Placement& placement = item.placement;
  for (const Piece& piece : placement.pieces(item.elements)) {
    nlohmann::json line = item.line;
    line["shape"] = placement.coordinates(placement.rows.global, placement.cols.global);
    line["offset"] = placement.coordinates(piece.rows.begin, piece.cols.begin);
    const std::vector<int64_t> box = placement.coordinates(piece.rows.size, piece.cols.size);
    Tensor data = dense::view(item.operand.data,
                              piece.is_whole() ? box : std::vector{piece.run.size}, piece.source);
    if (!piece.is_whole()) {
      line["size"] = box;
      line["flat_offset"] = piece.run.begin;
    }
    if (item.first_sample) line["rows"] = rows_key(item, piece.rows);
    if (item.operand.cast) {
      const Format& format = *item.operand.cast->rule().format;
      if (format.fp8_type) {
        data = data.view(scalar_type(format));
      } else {
        line["format"] = format.name;
      }
      describe_scales(item.operand, piece, line, record_);
    }
    line["key"] = record_.store(data);
    record_.write_after_tensors("tensor", std::move(line));
  }
}

void Capture::finish_step() {
  move_to_host();
  for (size_t index = 0; index < items_.size(); ++index) {
    if (!repeats_earlier(index)) write(items_[index]);
  }
  items_.clear();
  rows_keys_.clear();
}

}  // namespace reference
