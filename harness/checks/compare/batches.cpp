#include "harness/checks/compare/batches.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/compare/token_rows.h"

namespace fp8check {
namespace {

// Of the record's `input` tensors, the one that tells samples apart.
std::optional<TensorKey> leading_input(const Record& record, int step) {
  std::optional<TensorKey> first;
  for (const auto& [key, tensor] : record.tensors) {
    if (key.step == step && key.role == Role::kInput && (!first || key.name == "tokens"))
      first = key;
  }
  return first;
}

// A sample's digest is a sum over its tokens, which context parallelism deals to several ranks.
std::vector<ReadSample> samples_in_tensors(const Record& record, int step) {
  const std::optional<TensorKey> key = leading_input(record, step);
  if (!key) return {};
  const TokenRows input(record, *key);
  if (input.has_gap || !input.width) return {};
  std::map<std::pair<int, int64_t>, ReadSample> samples;  // by microbatch and number
  std::vector<double> values(*input.width);
  for (const TokenRow& row : input.rows) {
    if (!row.id) return {};
    TensorReader reader(*row.tensor);
    for_each_chunk(*input.width, [&](int64_t done, int64_t length) {
      reader.values(row.first + done, length, &values[done]);
    });
    ReadSample& sample = samples[{row.microbatch, (*row.id)[0]}];
    if (sample.size == 0) sample.rank = reader.rank_at(row.first);
    sample.size += *input.width;
    sample.digest += stable_hash(fmt::format("{} {}", (*row.id)[1], fmt::join(values, " ")));
  }
  std::vector<ReadSample> listed;
  listed.reserve(samples.size());
  for (const auto& [place, sample] : samples) listed.push_back(sample);
  return listed;
}

// The samples of one step of one run.
struct Batch {
  explicit Batch(const std::vector<ReadSample>& samples) {
    for (const ReadSample& sample : samples) {
      const auto [entry, is_new] = readers.try_emplace(sample.digest);
      if (is_new) order.push_back(sample.digest);
      entry->second.insert(sample.rank);
      sizes.insert(sample.size);
    }
  }

  std::vector<uint64_t> order;  // by rank, and then as they were read
  std::map<uint64_t, std::multiset<int>> readers;
  std::set<int64_t> sizes;
};

// "rank 3", "ranks 0 and 1", "samples 0, 2 and 8 to 15"
std::string numbered(std::string_view noun, const std::set<int>& numbers) {
  constexpr size_t kMostRanges = 8;
  Strings ranges;
  for (auto at = numbers.begin(); at != numbers.end(); ++at) {
    const int first = *at;
    while (numbers.contains(*at + 1) && numbers.contains(first + 2)) ++at;
    ranges.push_back(*at == first ? std::to_string(first) : fmt::format("{} to {}", first, *at));
  }
  if (ranges.size() > kMostRanges) {
    ranges.resize(kMostRanges);
    ranges.emplace_back("more");
  }
  const std::string last = ranges.back();
  ranges.pop_back();
  return fmt::format("{}{} {}{}{}", noun, numbers.size() == 1 ? "" : "s", join(ranges, ", "),
                     ranges.empty() ? "" : " and ", last);
}

// Ranks of one tensor-parallel group rightly share their samples, so this is said only of a run
// that lacks some.
Strings repetitions(const Batch& ours, const Batch& theirs) {
  constexpr size_t kMostLines = 4;
  std::map<std::set<int>, int64_t> by_ranks;
  for (const auto& [digest, ranks] : ours.readers) {
    const auto other = theirs.readers.find(digest);
    if (ranks.size() > (other == theirs.readers.end() ? 1 : other->second.size()))
      ++by_ranks[{ranks.begin(), ranks.end()}];
  }
  Strings lines;
  for (const auto& [ranks, count] : by_ranks) {
    if (lines.size() == kMostLines) break;
    lines.push_back(ranks.size() == 1
                        ? fmt::format("{} read {} more than once", numbered("rank", ranks),
                                      counted(count, "sample"))
                        : fmt::format("{} read the same {}", numbered("rank", ranks),
                                      counted(count, "sample")));
  }
  return lines;
}

// Absent where they are the same, or where the layouts cut or pad samples to other sizes.
std::optional<Failure> batch_difference(const Batch& ours, const Batch& theirs,
                                        const std::string& other) {
  if (ours.sizes.size() != 1 || ours.sizes != theirs.sizes) return std::nullopt;
  std::set<int> lost;
  std::set<int> their_readers;
  for (size_t i = 0; i < theirs.order.size(); ++i) {
    if (ours.readers.contains(theirs.order[i])) continue;
    lost.insert(static_cast<int>(i));
    their_readers.insert(*theirs.readers.at(theirs.order[i]).begin());
  }
  std::set<int> strays;
  int64_t foreign = 0;
  for (const auto& [digest, ranks] : ours.readers) {
    if (theirs.readers.contains(digest)) continue;
    strays.insert(ranks.begin(), ranks.end());
    ++foreign;
  }
  if (lost.empty() && foreign == 0) return std::nullopt;

  Strings lines{fmt::format("the run read other samples than the {}", other)};
  if (!lost.empty()) {
    lines.push_back(fmt::format("no rank read {} of the {}'s {} (there, on {})",
                                numbered("sample", lost), other, theirs.order.size(),
                                numbered("rank", their_readers)));
  }
  if (foreign > 0) {
    lines.push_back(fmt::format("{} read {} that the {} did not", numbered("rank", strays),
                                counted(foreign, "sample"), other));
  }
  if (ours.order.size() < theirs.order.size()) {
    for (std::string& line : repetitions(ours, theirs)) lines.push_back(std::move(line));
  }
  lines.emplace_back("the data loader must give each step the same global batch in every layout");
  return Failure{.role = std::string(kSamplesRole), .message = join(lines, "\n")};
}

}  // namespace

void blame_other_samples(const Record& ours, const Record& theirs, const std::string& other,
                         Findings& findings) {
  if (findings.empty()) return;
  const int last = findings.first_place().step.value_or(INT32_MAX);
  for (const int step : ours.captured_steps()) {
    if (step > last) return;
    Batch own(samples_in_tensors(ours, step));
    Batch others(samples_in_tensors(theirs, step));
    if (own.order.empty() && ours.samples.contains(step) && theirs.samples.contains(step)) {
      own = Batch(ours.samples.at(step));
      others = Batch(theirs.samples.at(step));
    }
    if (std::optional<Failure> failure = batch_difference(own, others, other)) {
      failure->step = step;
      return findings.supersede(std::move(*failure));
    }
  }
}

}  // namespace fp8check
