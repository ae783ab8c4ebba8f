// Gathers one check's failures, and puts causes before their effects.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/verdict.h"
#include "harness/record/record.h"

namespace fp8check {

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

// Within a step: weights, their casts, the forward pass, the loss, the backward pass, the rest.
class FlowOrder {
 public:
  explicit FlowOrder(const std::map<std::string, double>& stated) : stated_(stated) {}
  bool operator()(const Failure& a, const Failure& b) const;

 private:
  double place_of(const std::string& name) const;

  const std::map<std::string, double>& stated_;
};

class Findings {
 public:
  Findings(std::string check, const Record& record)
      : check_(std::move(check)), order_(record.order) {}

  void add(Failure failure, const BytePicture* picture = nullptr);
  void add(const TensorKey& key, std::optional<int> rank, std::string message,
           const BytePicture* picture = nullptr);
  void add_for_metric(std::string name, int step, std::string message,
                      std::optional<int> rank = std::nullopt);

  bool empty() const { return failures_.empty(); }
  const FlowOrder& order() const { return order_; }
  // The first few.
  const std::vector<Failure>& failures() const { return failures_; }
  // Of the first failure that came with one; null if none did.
  const Json& picture() const { return picture_; }

 private:
  std::string check_;
  FlowOrder order_;
  std::vector<Failure> failures_;
  Failure pictured_;
  Json picture_;
};

// The role of a failure in a quantizer's entry.
constexpr const char* kAmaxRole = "amax";

// "0x6b (88)"
std::string code_text(uint8_t code, Dtype format);
// "fc1" for "fc1.weight".
std::string layer_of(const std::string& name);

}  // namespace fp8check
