#include "train/data.h"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <numeric>

#include "base/error.h"
#include "base/safetensors.h"

namespace reference {
namespace {

std::string read_text(const Config& config) {
  // Each rank reads it for itself, so a pipe would give them different texts, or block them.
  if (std::error_code error; !std::filesystem::is_regular_file(config.data, error)) {
    fail("cannot read the data file ", config.data, ": ",
         error ? error.message() : "it is not a regular file", "; give the path of a text file");
  }
  std::ifstream file(config.data, std::ios::binary);
  if (!file) fail("cannot read the data file ", config.data, ": ", system_cause());
  std::string text(std::istreambuf_iterator<char>(file), {});
  if (std::ssize(text) <= config.seq) {
    fail(config.data, " has ", text.size(), " bytes, and one sample needs ", config.seq + 1,
         "; use a longer text or a smaller seq");
  }
  return text;
}

template <typename Value>
Tensor own_rows(const Rank& rank, const Extent& rows, const std::vector<Value>& all) {
  std::vector<Value> own;
  for (const Range& range : rows.ranges)
    own.insert(own.end(), all.begin() + range.begin, all.begin() + range.end());
  return rank.numerics.upload(own);
}

}  // namespace

Dataset::Dataset(const Config& config, const std::string& split)
    : config_(config),
      tokens_(config.seed, split + " tokens"),
      lengths_(config.seed, split + " lengths"),
      documents_(config.seed, split + " documents"),
      text_(config.data.empty() ? "" : read_text(config)) {}

std::vector<int64_t> Dataset::sample(int64_t number) const {
  std::vector<int64_t> tokens(config_.seq + 1);
  if (!text_.empty()) {
    const int64_t start = tokens_.below(std::ssize(text_) - config_.seq, number);
    for (int64_t i = 0; i <= config_.seq; ++i)
      tokens[i] = static_cast<unsigned char>(text_[start + i]);
    return tokens;
  }
  for (int64_t i = 0; i <= config_.seq; ++i) {
    const int64_t position = 2 * (number * (config_.seq + 1) + i);
    const bool is_free = i == 0 || tokens_.below(8, position) == 0;
    tokens[i] = is_free ? tokens_.below(config_.vocab, position + 1)
                        : (5 * tokens[i - 1] + 1) % config_.vocab;
  }
  return tokens;
}

int64_t Dataset::length(int64_t number) const {
  if (config_.blank_every > 0 && (number + 1) % config_.blank_every == 0) return 0;
  return config_.masked ? 1 + lengths_.below(config_.seq, number) : config_.seq;
}

// A packed sample has about four documents.
std::vector<int64_t> Dataset::positions(int64_t number) const {
  const int64_t mean_length = std::max<int64_t>(2, config_.seq / 3);
  std::vector<int64_t> places(config_.seq);
  for (int64_t i = 1; i < config_.seq; ++i) {
    const bool is_start =
        config_.packed && documents_.below(mean_length, number * config_.seq + i) == 0;
    places[i] = is_start ? 0 : places[i - 1] + 1;
  }
  return places;
}

Dataset::Batch Dataset::drawn(int64_t step) const {
  Batch batch;
  for (int64_t i = 0; i < config_.global_batch; ++i) {
    const int64_t number = (step - 1) * config_.global_batch + i;
    const std::vector<int64_t> tokens = sample(number);
    batch.inputs.insert(batch.inputs.end(), tokens.begin(), tokens.end() - 1);
    batch.targets.insert(batch.targets.end(), tokens.begin() + 1, tokens.end());
    batch.counts.insert(batch.counts.end(), length(number), 1);
    batch.counts.resize(batch.targets.size(), 0);
  }
  return batch;
}

Dataset::Batch Dataset::replayed(int64_t step) const {
  SafetensorsReader file(config_.replay);
  const auto read = [&]<typename Value>(const char* name, std::vector<Value>& values) {
    const Tensor all = file.read(concat(name, ".", step)).to(c10::CppTypeToScalarType<Value>());
    if (all.sizes() != at::IntArrayRef{config_.global_batch, config_.seq}) {
      fail("the ", name, " of step ", step, " are ", all.sizes(),
           " in the run to be repeated; make global_batch and seq agree");
    }
    values.assign(all.data_ptr<Value>(), all.data_ptr<Value>() + all.numel());
  };
  Batch batch;
  read("tokens", batch.inputs);
  read("labels", batch.targets);
  batch.counts.assign(batch.targets.size(), 1);
  if (file.has(concat("loss_mask.", step))) read("loss_mask", batch.counts);
  return batch;
}

std::vector<Microbatch> Dataset::microbatches(Rank& rank, int64_t step) const {
  const int64_t origin = (step - 1) * config_.global_batch;
  const Batch all = config_.replay.empty() ? drawn(step) : replayed(step);
  const double counted = std::accumulate(all.counts.begin(), all.counts.end(), 0.0);

  std::vector<Microbatch> batches;
  for (int64_t own = 0; own < config_.microbatches(); ++own) {
    const int64_t index = own * rank.dp.size() + rank.dp.rank();
    const int64_t first_sample = origin + index * config_.micro_batch;
    const auto part = [&](const auto& values) {
      const auto first = values.begin() + (first_sample - origin) * config_.seq;
      return std::vector(first, first + config_.micro_batch * config_.seq);
    };
    const std::vector<int64_t> inputs = part(all.inputs);
    const std::vector<int64_t> targets = part(all.targets);
    std::vector<double> weights = part(all.counts);
    for (double& weight : weights) weight /= counted;
    std::vector<int64_t> places;
    for (int64_t number = first_sample; number < first_sample + config_.micro_batch; ++number)
      std::ranges::copy(positions(number), std::back_inserter(places));
    const Extent rows = rank.tokens_of(rank.cp.rank());
    batches.push_back({index, first_sample, own == 0, own == config_.microbatches() - 1,
                       own_rows(rank, rows, inputs), own_rows(rank, rows, targets),
                       own_rows(rank, rows, weights).to(rank.numerics.wide).unsqueeze(1),
                       own_rows(rank, rows, places), places, rows});
  }
  return batches;
}

}  // namespace reference
