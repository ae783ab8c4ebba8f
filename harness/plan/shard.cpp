#include "harness/plan/shard.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace fp8check {

ShardChoice ShardChoice::parse(const std::string& text) {
  const Strings parts = split(text, '/');
  const auto index = parse_integer(trim(parts.front()));
  const auto count = parse_integer(trim(parts.back()));
  if (parts.size() != 2 || !index || !count || *index < 1 || *index > *count ||
      *count > kMostShards) {
    throw InputError({"--shard"}, fmt::format("`{}` is no shard", text),
                     "write I/N, with I from 1 to N, as in 2/3");
  }
  return {static_cast<int>(*index), static_cast<int>(*count)};
}

std::vector<double> expected_seconds(const std::vector<Case>& cases, const Durations& past) {
  double known_seconds = 0;
  double known_ranks = 0;
  for (const Case& subject : cases) {
    if (const auto found = past.find(subject.id); found != past.end()) {
      known_seconds += found->second;
      known_ranks += subject.ranks;
    }
  }
  const double per_rank = known_seconds > 0 ? known_seconds / known_ranks : 1;
  std::vector<double> seconds;
  for (const Case& subject : cases) {
    const auto found = past.find(subject.id);
    seconds.push_back(found != past.end() ? found->second : per_rank * subject.ranks);
  }
  return seconds;
}

std::vector<Case> take_shard(std::vector<Case> cases, ShardChoice shard, const Durations& past) {
  if (shard.count == 1) return cases;
  const std::vector<double> seconds = expected_seconds(cases, past);
  std::vector<size_t> longest_first(cases.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::sort(longest_first.begin(), longest_first.end(), [&](size_t a, size_t b) {
    return seconds[a] != seconds[b] ? seconds[a] > seconds[b] : cases[a].id < cases[b].id;
  });
  std::vector<double> loads(shard.count);
  std::vector<bool> ours(cases.size());
  for (const size_t index : longest_first) {
    const auto lightest = std::min_element(loads.begin(), loads.end());
    *lightest += seconds[index];
    ours[index] = lightest - loads.begin() == shard.index - 1;
  }
  std::vector<Case> taken;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (ours[i]) taken.push_back(std::move(cases[i]));
  }
  return taken;
}

std::string selection_digest(const std::vector<Case>& cases, const Durations& past) {
  const std::vector<double> seconds = expected_seconds(cases, past);
  uint64_t digest = 0;
  for (size_t i = 0; i < cases.size(); ++i) {
    digest += stable_hash(fmt::format("{} {}", cases[i].id, seconds[i]));
  }
  return fmt::format("{:016x}", digest);
}

}  // namespace fp8check
