#include "harness/checks/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>

namespace fp8check {
namespace {

constexpr size_t kMostFailures = 12;
constexpr int64_t kPictureSide = 64;

int64_t parts_of(int64_t length, int64_t part) {
  return (length + part - 1) / part;
}

}  // namespace

BytePicture::BytePicture(const Extents& shape)
    : shape_(shape),
      columns_(shape.empty() ? 1 : std::max<int64_t>(shape.back(), 1)),
      rows_(std::max<int64_t>(product(shape) / columns_, 1)),
      cell_{parts_of(rows_, kPictureSide), parts_of(columns_, kPictureSide)},
      across_(parts_of(columns_, cell_[1])) {}

void BytePicture::mark(int64_t global) {
  if (marks_.empty()) marks_.resize(parts_of(rows_, cell_[0]) * across_);
  ++marks_[global / columns_ / cell_[0] * across_ + global % columns_ / cell_[1]];
}

Json BytePicture::to_json() const {
  Strings lines(marks_.size() / across_);
  int64_t differing = 0;
  for (int64_t cell = 0; cell < std::ssize(marks_); ++cell) {
    const int64_t height = std::min(cell_[0], rows_ - cell / across_ * cell_[0]);
    const int64_t width = std::min(cell_[1], columns_ - cell % across_ * cell_[1]);
    const int64_t ninths = std::min<int64_t>(parts_of(9 * marks_[cell], height * width), 9);
    lines[cell / across_] += static_cast<char>('0' + ninths);
    differing += marks_[cell];
  }
  return {{"shape", shape_},
          {"rows", lines.size()},
          {"cols", across_},
          {"differing", differing},
          {"cells", lines}};
}

bool FlowPlace::operator<(const FlowPlace& other) const {
  if (step != other.step) return step < other.step;
  if (stage != other.stage) return stage < other.stage;
  const Description& early = stage == Stage::kBackward ? other.description : description;
  const Description& late = stage == Stage::kBackward ? description : other.description;
  constexpr double kLast = std::numeric_limits<double>::max();
  if (early.order != late.order) return early.order.value_or(kLast) < late.order.value_or(kLast);
  const int by_name = strverscmp(early.module.c_str(), late.module.c_str());
  // A module's output gradient comes before its weights'.
  return by_name != 0 ? by_name < 0
                      : description.per_microbatch && !other.description.per_microbatch;
}

FlowPlace Findings::place_of(const TensorKey& key) const {
  const Description description = record_.describe(key);
  return {key.step, description.stage, description};
}

void Findings::insert(Failure failure, const FlowPlace& place, const BytePicture* picture) {
  failure.check = check_;
  failure.message = printable(failure.message);
  failure.tensor = printable(failure.tensor);
  failure.role = printable(failure.role);
  if (picture != nullptr && (picture_.is_null() || place < pictured_)) {
    pictured_ = place;
    picture_ = picture->to_json();
    picture_.update({{"check", check_},
                     {"tensor", failure.tensor},
                     {"role", failure.role},
                     {"step", failure.step.value_or(0)}});
  }
  const auto at = std::upper_bound(places_.begin(), places_.end(), place);
  failures_.insert(failures_.begin() + (at - places_.begin()), std::move(failure));
  places_.insert(at, place);
  if (failures_.size() <= kMostFailures) return;
  failures_.pop_back();
  places_.pop_back();
}

void Findings::add(Failure failure) {
  const FlowPlace place{failure.step};
  insert(std::move(failure), place);
}

void Findings::add(const TensorKey& key, std::optional<int> rank, std::string message,
                   const BytePicture* picture) {
  if (key.microbatch >= 0) message += fmt::format("\nin microbatch {}", key.microbatch);
  insert({"", key.step, key.name, key.role.name(), rank, std::move(message)}, place_of(key),
         picture);
}

void Findings::supersede(Failure cause) {
  failures_.clear();
  places_.clear();
  picture_ = {};
  add(std::move(cause));
}

void Findings::add_for_metric(std::string name, int step, std::string message,
                              std::optional<int> rank) {
  const FlowPlace place{step, name == "loss" ? Stage::kLoss : Stage::kMetrics};
  insert({.step = step, .role = std::move(name), .rank = rank, .message = std::move(message)},
         place);
}

std::string code_text(uint8_t code, Dtype format) {
  return fmt::format("0x{:02x} ({})", code, decode_fp8(code, format));
}

}  // namespace fp8check
