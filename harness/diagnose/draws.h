// Random valid configurations that no case of their file covers.
#pragma once

#include <functional>
#include <optional>
#include <random>
#include <set>
#include <unordered_set>

#include "harness/plan/case.h"

namespace fp8check {

class Draws {
 public:
  using Admits = std::function<bool(const Case&)>;

  // `covered` are cases of one file. A draw is a row of its matrix in which up to `beyond` more
  // options are changed. The same arguments give the same draws.
  Draws(const std::vector<Case>& covered, Settings fixed, Admits admits, int beyond, uint64_t seed);

  // Of a few candidates, the one with the most triples of values that no case or draw has had.
  // Absent once nothing new can be found.
  std::optional<Case> next();

 private:
  std::optional<Case> candidate();
  bool is_free(const std::string& key) const;
  void remember(const Case& subject);
  size_t below(size_t count) { return random_() % count; }

  std::vector<Case> starts_;
  Settings fixed_;
  Admits admits_;
  int beyond_;
  std::mt19937_64 random_;
  Strings axes_;
  Strings options_;  // that must not change the result, and so can be judged in any company
  std::set<Config> known_;
  std::unordered_set<uint64_t> triples_;
};

// Without the names of presets, two of which may give one configuration.
Config trainer_config(const Case& subject);

}  // namespace fp8check
