// Gathers what is wrong with one step's samples, into one failure for each weight and role.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "harness/checks/update/update.h"

namespace fp8check {

struct SampleFault {
  std::string what;    // ends "3 of 32 sampled values ..."
  std::string values;  // of the first
  std::string hint;
};

class SampleFaults {
 public:
  SampleFaults(int step, const UpdateFacts& facts) : step_(step), facts_(facts) {}

  // The calls up to the next one are about this sample. False if it lies outside its tensor.
  bool begin_sample(const UpdateSample& sample, int rank);
  // With `by_majority`, such faults count only if most samples of the step have one.
  void count(bool holds, bool by_majority, const Role& role,
             const std::function<SampleFault()>& describe);
  void require(bool holds, const Role& role, std::string_view what, double value, double expected,
               std::string_view hint = "");
  void add_for_weight(const std::string& name, const Role& role, std::optional<int> rank,
                      const std::string& message);
  void report();

 private:
  struct Tally {
    SampleFault first;
    int rank = 0;
    bool by_majority = false;
    std::set<int64_t> wrong;
  };

  std::string position_of(const std::string& name, int64_t index) const;

  int step_;
  const UpdateFacts& facts_;
  UpdateSample sample_;
  int rank_ = 0;
  std::map<std::string, std::set<int64_t>> sampled_;
  std::map<TensorKey, Tally> tallies_;
  std::set<TensorKey> reported_;
  int64_t majority_ = 0;  // samples that are wrong, less those that are right
};

// "adamw with beta1 0.9, lr 0.001"
std::string settings_text(const OptimizerGroup& group);

}  // namespace fp8check
