// Finds the smallest configuration that fails like a given one, and the condition that triggers it.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "harness/diagnose/experiment.h"

namespace fp8check {

class Shrinker {
 public:
  // Says of each case whether it has the failure.
  using Oracle = std::function<std::vector<Recurrence>(const std::vector<Case>&)>;
  // Told of each step that still fails.
  using Listener = std::function<void(const Case& before, const Case& after)>;

  Shrinker(Case failing, Oracle oracle, size_t budget, Listener listener = {});

  // From the failing case, simplifies all options and ranks but `kept`, and then varies them. If
  // the oracle throws, what was found stays.
  void find_trigger(const Strings& kept = {});
  // Steps and size. It comes second, since a tiny model leaves few other values valid.
  void reduce_sizes();

  Case smallest() const;
  // Conditions that must all hold for the failure, each proved by runs that differ in that key.
  const Strings& trigger() const { return trigger_; }
  // Options that could not be ruled out, since the runs without them gave no answer, or since the
  // smallest case needs them and the original has another way to the fault.
  const Strings& undecided() const { return undecided_; }
  // The conditions on the latter, which hold for the smallest case's way.
  const Strings& terms_of_smallest() const { return terms_of_smallest_; }
  size_t experiments() const { return experiments_; }
  bool ran_out() const { return ran_out_; }

 private:
  // By value; those that gave no answer are left out.
  using Answers = std::vector<std::pair<Json, Recurrence>>;

  std::vector<Recurrence> ask(const std::vector<Case>& cases);
  bool simplify(const std::string& key);
  bool simplify_all(const Strings& keys);
  Settings suspects_among(const Case& from, Settings changes);
  Settings suspects_in(const Case& from, std::vector<Settings> packs);
  Strings needed_at_plain_values(const Strings& keys);
  std::map<std::string, Answers> vary(const Strings& keys);
  Recurrence answer_for(const Case& from, const std::string& key, const Json& value);
  bool frees_original(const std::string& key, const Json& value);
  void ask_original_if_open(const std::string& key, Answers& answers);
  void decide(const std::string& key, Answers answers, const Strings& needed);
  bool fails_anyway(const Case& other, const Strings& needed);
  std::string with_other_axes(const std::string& key, const std::string& comparison,
                              const Strings& needed);

  const Case original_;
  Case current_;
  Oracle oracle_;
  Listener listener_;
  size_t budget_;
  std::map<Config, Recurrence> known_;
  Strings trigger_;
  Strings undecided_;
  Strings terms_of_smallest_;
  size_t experiments_ = 0;
  bool ran_out_ = false;
};

}  // namespace fp8check
