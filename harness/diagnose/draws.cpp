#include "harness/diagnose/draws.h"

#include <algorithm>

#include "harness/diagnose/moves.h"

namespace fp8check {
namespace {

constexpr int kCandidates = 4;
constexpr int kMostTries = 200;
// A walk that offers each axis this many changes has forgotten the case that it started from.
constexpr size_t kChangesOfEachAxis = 4;
constexpr size_t kSeeds = 1'000'000;

bool is_allowed(const Case& subject) {
  return !subject.invalid &&
         std::ranges::none_of(subject.file->exclude, [&](const Expression& rule) {
           return holds_with_ranks(rule, *subject.file, subject.config);
         });
}

void change_if_allowed(Case& subject, const std::string& key, const Json& value) {
  try {
    if (Case changed = subject.with({{key, value}}); is_allowed(changed))
      subject = std::move(changed);
  } catch (const InputError&) {
    return;  // the manifest's expressions cannot take this value
  }
}

std::vector<uint64_t> triples_of(const Case& subject) {
  std::vector<uint64_t> values;
  for (const auto& [key, value] : subject.settings)
    values.push_back(stable_hash(key + "=" + value_text(value)));
  std::vector<uint64_t> triples;
  for (size_t a = 0; a < values.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      for (size_t c = 0; c < b; ++c) triples.push_back(values[a] + values[b] + values[c]);
    }
  }
  return triples;
}

}  // namespace

Config trainer_config(const Case& subject) {
  Config config = subject.config;
  for (const Axis& axis : subject.file->axes) {
    if (!axis.presets.empty()) config.erase(axis.name);
  }
  return config;
}

Draws::Draws(const std::vector<Case>& covered, Settings fixed, Admits admits, int beyond,
             uint64_t seed)
    : fixed_(std::move(fixed)), admits_(std::move(admits)), beyond_(beyond), random_(seed) {
  const CaseFile& file = *covered.at(0).file;
  for (const Axis& axis : file.axes) {
    if (is_free(axis.name)) axes_.push_back(axis.name);
  }
  for (const std::string& key : option_keys(covered[0])) {
    if (is_free(key) && !file.trainer.rules_that_reset(key).empty()) options_.push_back(key);
  }
  for (const Case& subject : covered) {
    remember(subject);
    // An `include` row's own keys would stay through the whole walk.
    Settings settings(subject.settings.begin(), subject.settings.begin() + std::ssize(file.axes));
    settings.insert(settings.end(), fixed_.begin(), fixed_.end());
    const Case row = make_case(subject.file, settings);
    starts_.push_back(row.invalid || file.axes.empty() ? subject : row);
  }
}

std::optional<Case> Draws::next() {
  std::optional<Case> best;
  int64_t most = -1;
  for (int tries = 0, found = 0; tries < kMostTries && found < kCandidates; ++tries) {
    std::optional<Case> drawn = candidate();
    if (!drawn) continue;
    ++found;
    const int64_t news = std::ranges::count_if(
        triples_of(*drawn), [&](uint64_t triple) { return !triples_.contains(triple); });
    if (news <= most) continue;
    most = news;
    best = std::move(drawn);
  }
  if (!best) return std::nullopt;
  remember(*best);
  if (best->config.contains("seed") && !is_in("seed", axes_) && is_free("seed"))
    change_if_allowed(*best, "seed", 1 + static_cast<int64_t>(below(kSeeds)));
  return best;
}

// Rules tie axes together so that few whole rows are valid, but a walk can stay among them.
std::optional<Case> Draws::candidate() {
  Case subject = starts_[below(starts_.size())];
  const CaseFile& file = *subject.file;
  const auto offer = [&](const std::string& key, const std::vector<Json>& values) {
    if (!values.empty()) change_if_allowed(subject, key, values[below(values.size())]);
  };
  for (size_t step = 0; step < kChangesOfEachAxis * axes_.size(); ++step) {
    const std::string& axis = axes_[below(axes_.size())];
    offer(axis, file.find_axis(axis)->values);
  }
  for (size_t more = options_.empty() ? 0 : below(beyond_ + 1); more > 0; --more) {
    const std::string& key = options_[below(options_.size())];
    offer(key, other_values(subject, key));
  }
  const auto is_expected = [&](const KnownFailure& known) {
    return holds_with_ranks(known.when, file, subject.config);
  };
  if (known_.contains(trainer_config(subject)) || std::ranges::any_of(file.expect, is_expected) ||
      !is_allowed(subject) || !admits_(subject)) {
    return std::nullopt;
  }
  return subject;
}

bool Draws::is_free(const std::string& key) const {
  return std::ranges::find(fixed_, key, &Settings::value_type::first) == fixed_.end();
}

void Draws::remember(const Case& subject) {
  known_.insert(trainer_config(subject));
  for (const uint64_t triple : triples_of(subject)) triples_.insert(triple);
}

}  // namespace fp8check
