#include "train/capture.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "fp8/cast.h"
#include "inspect/statistics.h"

namespace reference {
namespace {

nlohmann::json tensor_line(const std::string& name, const std::string& role, int64_t order) {
  return {{"name", name}, {"role", role}, {"order", order}};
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

void describe_scales(const Operand& operand, const Piece& piece, const std::string& key,
                     nlohmann::json& line, NamedTensors& tensors) {
  const Tile tile = operand.tiling->tile();
  const auto store = [&](const char* field, const Tensor& scales) {
    line[field] = tensors.emplace_back(key + "." + field, scales).first;
  };
  const Tensor scale_inv = scales_under(operand.scales.scale_inv, tile, piece);
  if (operand.cast->rule().recipe->has_e8m0_scales) {
    store("scale_inv", e8m0_bytes(scale_inv));
  } else {
    store("scale", scales_under(operand.scales.scale, tile, piece));
    store("scale_inv", scale_inv);
  }
  if (operand.tiling->is_per_tensor()) return;
  line["block"] = {tile.rows, tile.cols};
  line["block_offset"] = {tile.rows == 0 ? 0 : piece.rows.begin % tile.rows,
                          tile.cols == 0 ? 0 : piece.cols.begin % tile.cols};
}

}  // namespace

void Capture::begin_step(int64_t step) {
  step_ = step;
  is_active_ = std::ranges::find(rank_.config.capture, step) != rank_.config.capture.end();
}

void Capture::add_state(const char* role, const BucketLayout& layout, const Tensor& flat_state) {
  if (!is_active_) return;
  const Tensor copy = dense::clone(flat_state);
  for (const Fragment& fragment : layout.fragments()) {
    const Parameter& parameter = *fragment.parameter;
    if (fragment.elements.size == 0) continue;
    items_.push_back({tensor_line(parameter.name, role, parameter.order),
                      parameter.placement,
                      fragment.elements,
                      {fragment.in(copy)}});
  }
}

// An item has one range of columns; the gradient of SwiGLU's gate and up has two.
void Capture::add(nlohmann::json line, const Placement& placement, const Operand& operand) {
  Operand copy = operand;
  if (operand.cast) {
    copy.scales = {dense::clone(operand.scales.scale), dense::clone(operand.scales.scale_inv)};
    if (rank_.config.te_scaling)
      line["group"] = operand.is_scaled_alone(placement) ? concat("tp", rank_.tp.rank()) : "all";
  }
  const int64_t count = std::ssize(placement.cols.ranges);
  const std::vector<Tensor> sections =
      count == 1 ? std::vector{operand.data} : operand.data.chunk(count, -1);
  for (size_t section = 0; section < sections.size(); ++section) {
    Placement part = placement;
    part.cols.ranges = {placement.cols.ranges[section]};
    copy.data = dense::flat(dense::clone(sections[section]));
    items_.push_back({line, std::move(part), {0, copy.data.numel()}, copy});
  }
}

void Capture::on_tensor(const Site& site, const Tensor& values, const Operands& operands,
                        const Microbatch& batch) {
  if (!is_active_ || site.kind == TensorKind::kWeight ||
      !Statistics::wants(rank_.config, site, step_))
    return;
  const auto take = [&](const char* suffix, const Operand& operand) {
    nlohmann::json line = tensor_line(site.name, concat(name_of(site.kind), suffix), site.order);
    line["microbatch"] = batch.index;
    add(std::move(line), site.placement, operand);
  };
  take("", {values});
  if (operands.rowwise.cast) take("_fp8", operands.rowwise);
  if (operands.columnwise.cast && operands.columnwise.cast != operands.rowwise.cast) {
    take("_fp8_columnwise", operands.columnwise);
  }
}

// The bytes of the first and of the last microbatch: if they differ, the harness sees replicas that
// do.
void Capture::on_gemm(const Site& weight, GemmKind kind, const Operand& /*a*/, const Operand& b,
                      const Microbatch& batch) {
  if (!is_active_ || kind == GemmKind::kWgrad || !b.cast || !(batch.is_first || batch.is_last))
    return;
  nlohmann::json line =
      tensor_line(weight.name, kind == GemmKind::kFprop ? "fp8" : "fp8_columnwise", weight.order);
  if (!rank_.numerics.exact) line["via"] = "BF16";
  add(std::move(line), weight.placement, b);
}

void Capture::on_use(const Parameter& parameter, const Microbatch& batch) {
  const bool is_master = rank_.numerics.exact && !rank_.config.dist_opt;
  if (!is_active_ || is_master || !batch.is_first || parameter.stored_by) return;
  add(tensor_line(parameter.name, "param", parameter.order), parameter.placement,
      {parameter.value});
}

void Capture::move_to_host() {
  std::vector<Tensor*> places;
  for (Item& item : items_) {
    places.push_back(&item.operand.data);
    if (item.operand.cast)
      places.insert(places.end(), {&item.operand.scales.scale, &item.operand.scales.scale_inv});
  }
  std::vector<Tensor> tensors;
  tensors.reserve(places.size());
  for (const Tensor* place : places) tensors.push_back(*place);
  tensors = to_host(std::move(tensors));
  for (size_t i = 0; i < places.size(); ++i) *places[i] = tensors[i];
}

bool Capture::repeats_earlier(size_t index) const {
  const Item& item = items_[index];
  return item.operand.cast && !item.line.contains("microbatch") &&
         std::any_of(&items_.front(), &item, [&](const Item& earlier) {
           return earlier.operand.cast == item.operand.cast && earlier.line == item.line &&
                  earlier.operand.data.equal(item.operand.data) &&
                  earlier.operand.scales.scale_inv.equal(item.operand.scales.scale_inv);
         });
}

void Capture::write(const Item& item, NamedTensors& tensors,
                    std::vector<nlohmann::json>& lines) const {
  const Placement& placement = item.placement;
  for (const Piece& piece : placement.pieces(item.elements)) {
    nlohmann::json& line = lines.emplace_back(item.line);
    const std::string key = std::to_string(lines.size());
    line["key"] = key;
    line["shape"] = placement.coordinates(placement.rows.global, placement.cols.global);
    line["offset"] = placement.coordinates(piece.rows.begin, piece.cols.begin);
    const std::vector<int64_t> box = placement.coordinates(piece.rows.size, piece.cols.size);
    Tensor data = dense::view(item.operand.data,
                              piece.is_whole() ? box : std::vector{piece.run.size}, piece.source);
    if (!piece.is_whole()) {
      line["size"] = box;
      line["flat_offset"] = piece.run.begin;
    }
    if (item.operand.cast) {
      data = data.view(scalar_type(*item.operand.cast->rule().format));
      describe_scales(item.operand, piece, key, line, tensors);
    }
    tensors.emplace_back(key, data);
  }
}

// The file is complete before a line points to it.
void Capture::finish_step() {
  if (items_.empty()) return;
  move_to_host();
  NamedTensors tensors;
  std::vector<nlohmann::json> lines;
  for (size_t index = 0; index < items_.size(); ++index) {
    if (!repeats_earlier(index)) write(items_[index], tensors, lines);
  }
  const std::filesystem::path path = record_.tensor_file(step_);
  write_safetensors(path, tensors);
  const std::string file = path.filename();
  for (nlohmann::json& line : lines) {
    line["step"] = step_;
    line["file"] = file;
    record_.write("tensor", std::move(line));
  }
  items_.clear();
}

}  // namespace reference
