// Gathers one check's failures, and puts causes before their effects.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/verdict.h"
#include "harness/record/record.h"

namespace fp8check {

// The `role` of a failure that says that two runs read different samples.
constexpr std::string_view kSamplesRole = "samples";

// Which bytes of a tensor differ, on a grid of at most 64 x 64 cells.
class BytePicture {
 public:
  explicit BytePicture(const Extents& shape);
  void mark(int64_t global);
  Json to_json() const;

 private:
  Extents shape_;
  int64_t columns_;
  int64_t rows_;
  Tile cell_;
  int64_t across_;
  std::vector<int64_t> marks_;  // empty until the first
};

// Where a failure lies in the data flow. Causes sort before their effects.
struct FlowPlace {
  std::optional<int> step;
  Stage stage = Stage::kBefore;
  Description description;

  bool operator<(const FlowPlace& other) const;
};

class Findings {
 public:
  Findings(std::string check, const Record& record) : check_(std::move(check)), record_(record) {}

  // Of the run as a whole, or of a step.
  void add(Failure failure);
  void add(const TensorKey& key, std::optional<int> rank, std::string message,
           const BytePicture* picture = nullptr);
  void add_for_metric(std::string name, int step, std::string message,
                      std::optional<int> rank = std::nullopt);

  // Takes the place of all that was found so far, which are its effects.
  void supersede(Failure cause);

  // Adds lines to the first failure's message.
  void explain_first(const std::string& lines) { failures_.at(0).message += "\n" + lines; }

  bool empty() const { return failures_.empty(); }
  FlowPlace place_of(const TensorKey& key) const;
  const FlowPlace& first_place() const { return places_.at(0); }
  // The first few.
  const std::vector<Failure>& failures() const { return failures_; }
  // Of the first failure that came with one; null if none did.
  const Json& picture() const { return picture_; }

 private:
  void insert(Failure failure, const FlowPlace& place, const BytePicture* picture = nullptr);

  std::string check_;
  const Record& record_;
  std::vector<Failure> failures_;
  std::vector<FlowPlace> places_;  // of each failure
  FlowPlace pictured_;
  Json picture_;
};

// "0x6b (88)"
std::string code_text(uint8_t code, Dtype format);

}  // namespace fp8check
