#include "train/trace.h"

#include <array>
#include <bit>
#include <chrono>
#include <cstdlib>

namespace reference {
namespace {

int64_t traced_step() {
  const char* step = std::getenv("FP8CHECK_TRACE_STEP");
  return step == nullptr ? 0 : std::strtoll(step, nullptr, 10);
}

// The same in every layout.
int64_t token_stride(const Config& config) {
  constexpr int64_t kMostTracedElements = int64_t{1} << 24;
  constexpr int64_t kHiddenSizesInLayer = 48;
  const int64_t elements =
      config.global_batch * config.seq * config.hidden * config.layers * kHiddenSizesInLayer;
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(divide_up(elements, kMostTracedElements))));
}

}  // namespace

Trace::Trace(Rank& rank, Record& record)
    : rank_(rank),
      record_(record),
      wanted_step_(traced_step()),
      every_(token_stride(rank.config)) {}

// Each row's place in its microbatch. Empty where rows are heads.
std::vector<int64_t> Trace::tokens_of(const Tensor& values, const Microbatch& batch) const {
  if (values.dim() != 2) return {};
  const Extent rows = batch.rows_or(values.size(0));
  // Otherwise TP splits them: under sequence parallelism, and in a router.
  const bool has_all = rows.local() == values.size(0);
  std::vector<int64_t> tokens =
      (has_all ? rows : rows.part(rank_.tp.rank(), rank_.tp.size())).indices();
  if (batch.routed.empty()) return tokens;
  for (int64_t& token : tokens) token = batch.routed[token];
  return tokens;
}

void Trace::on_flow(const std::string& module, Flow flow, const Tensor& values, const Pass& pass) {
  if (!is_active_ || values.numel() == 0) return;
  constexpr std::array kNames{"input", "output", "grad_output", "grad_input"};
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  nlohmann::json line{{"module", module},
                      {"port", kNames.at(static_cast<size_t>(flow))},
                      {"recomputed", pass.mode == PassMode::kReplay},
                      {"call", pass.batch.index},
                      {"time", std::chrono::nanoseconds(now).count()},
                      {"every", every_}};
  Tensor rows = values.cpu().reshape({-1, values.size(-1)});
  const std::vector<int64_t> tokens = tokens_of(values, pass.batch);
  if (tokens.empty() && every_ > 1) return;
  if (!tokens.empty()) {
    const int64_t seq = rank_.config.seq;
    std::vector<int64_t> kept;
    std::vector<int64_t> ids;
    for (int64_t row = 0; row < std::ssize(tokens); ++row) {
      if (tokens[row] % seq % every_ != 0) continue;
      kept.push_back(row);
      ids.insert(ids.end(), {pass.batch.first_sample + tokens[row] / seq, tokens[row] % seq});
    }
    if (kept.empty()) return;
    rows = rows.index_select(0, at::tensor(kept));
    line["rows"] = record_.store(at::tensor(ids).view({-1, 2}));
  }
  line["key"] = record_.store(rows.clone());
  record_.write_after_tensors("trace", std::move(line));
}

void Trace::on_gradient(const Parameter& parameter, const Tensor& gradient) {
  if (!is_active_) return;
  const Tensor part = gradient.cpu().to(at::kDouble).flatten();
  Tensor& sum = gradients_[&parameter];
  sum = sum.defined() ? sum + part : part.clone();
}

void Trace::finish_step() {
  for (const auto& [parameter, sum] : std::exchange(gradients_, {})) {
    const Placement& placement = parameter->placement;
    for (const Piece& piece : placement.pieces({0, placement.size()})) {
      const Tensor box =
          dense::view(sum, placement.coordinates(piece.rows.size, piece.cols.size), piece.source);
      record_.write_after_tensors(
          "trace", {{"module", parameter->module.name},
                    {"port", "grad_weight"},
                    {"name", parameter->name},
                    {"shape", placement.coordinates(placement.rows.global, placement.cols.global)},
                    {"offset", placement.coordinates(piece.rows.begin, piece.cols.begin)},
                    {"key", record_.store(box)}});
    }
  }
}

}  // namespace reference
