// A correct run that a test can spoil before it is judged.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <memory>

#include "harness/checks/judge.h"
#include "harness/tests/support/record_files.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {

constexpr const char* kFirstWeight = "layers.2.fc.weight";
constexpr const char* kSecondWeight = "layers.10.fc.weight";
constexpr const char* kNormWeight = "final_norm.weight";

// Three steps, all captured. Two 4 x 8 weights are split by rows over the ranks, and cast with
// current scaling; a norm is replicated. `shift` multiplies every value by 1 + shift.
struct ToyRun {
  explicit ToyRun(int ranks = 1, bool exact = true, double shift = 0);

  // The first line of this rank that has all of these fields.
  TestLine& line(int rank, const Json& fields);
  TestLine& tensor(int rank, int step, const std::string& name, const std::string& role);
  // From every rank, or from one.
  void drop(const Json& fields, int rank = -1);
  void add(int rank, const Json& json, std::map<std::string, TestArray> arrays = {});
  void log(int rank, const std::string& text) const;

  FinishedRun examined() const;
  CheckResult check(const std::string& name, const ReferenceRuns& references = {}) const;

  std::shared_ptr<Scratch> scratch = std::make_shared<Scratch>();
  RunSpec spec;
  // As in a manifest. They are parsed into the spec of the examined run.
  Json recipe;
  Json optimizer;
  Json tolerance;
  RunOutcome outcome;
  std::vector<TestLine> lines;
};

// A run that holds only what a test adds, under this one rule.
inline ToyRun bare_run(const Json& rule, int ranks = 1) {
  ToyRun run(ranks);
  run.drop({{"type", "tensor"}});
  run.drop({{"type", "scales"}});
  run.recipe = Json::array({rule});
  run.spec.capture = {1};
  return run;
}

template <typename Element>
void edit(TestLine& line, size_t index, const std::function<Element(Element)>& change,
          const char* key = "data") {
  Element element{};
  char* stored = &line.arrays.at(key).bytes.at(index * sizeof element);
  std::memcpy(&element, stored, sizeof element);
  element = change(element);
  std::memcpy(stored, &element, sizeof element);
}

void scale_values(TestLine& line, double factor);

CheckResult result_of(const Verdict& verdict, const std::string& check);
// "pass", "n/a", or the first failure: "step 2, name, rank 1: message".
std::string told(const CheckResult& result);

}  // namespace fp8check
