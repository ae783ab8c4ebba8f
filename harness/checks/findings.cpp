#include "harness/checks/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>

namespace fp8check {
namespace {

constexpr size_t kMostFailures = 12;
constexpr int64_t kPictureSide = 64;

enum class Stage { kState, kWeights, kCasts, kForward, kLoss, kBackward, kAfterwards };

Stage stage_of(const Failure& failure) {
  const std::string& role = failure.role;
  if (failure.tensor.empty()) {
    return role.empty() ? Stage::kState : role == "loss" ? Stage::kLoss : Stage::kAfterwards;
  }
  if (role == "master") return Stage::kWeights;
  if (role == "grad" || role.starts_with("gradient") || failure.tensor.ends_with(".grad_output")) {
    return Stage::kBackward;
  }
  if (role.starts_with("activation") || failure.tensor.ends_with(".input")) return Stage::kForward;
  if (role.starts_with("fp8") || role == "param" || role == kAmaxRole) return Stage::kCasts;
  return role.starts_with("adam") ? Stage::kState : Stage::kAfterwards;
}

// Where the record states no order: embeddings, then numbered layers, then the head.
int section_of(const std::string& name) {
  for (const char* word : {"embed", "wte", "wpe"}) {
    if (name.find(word) != std::string::npos) return 0;
  }
  return name.find_first_of("0123456789") != std::string::npos ? 1 : 2;
}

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

double FlowOrder::place_of(const std::string& name) const {
  auto found = stated_.find(name);
  if (found == stated_.end()) found = stated_.find(layer_of(name) + ".weight");
  return found != stated_.end() ? found->second : std::numeric_limits<double>::max();
}

bool FlowOrder::operator()(const Failure& a, const Failure& b) const {
  if (a.step != b.step) return a.step < b.step;
  const Stage stage = stage_of(a);
  if (stage != stage_of(b)) return stage < stage_of(b);
  const std::string& early = (stage == Stage::kBackward ? b : a).tensor;
  const std::string& late = (stage == Stage::kBackward ? a : b).tensor;
  const std::pair early_place{place_of(early), section_of(early)};
  const std::pair late_place{place_of(late), section_of(late)};
  if (early_place != late_place) return early_place < late_place;
  const int by_name = strverscmp(layer_of(early).c_str(), layer_of(late).c_str());
  // A layer's output gradient comes before its weights'.
  return by_name != 0 ? by_name < 0 : a.role != "grad" && b.role == "grad";
}

void Findings::add(Failure failure, const BytePicture* picture) {
  failure.check = check_;
  failure.message = printable(failure.message);
  failure.tensor = printable(failure.tensor);
  failure.role = printable(failure.role);
  if (picture != nullptr && (picture_.is_null() || order_(failure, pictured_))) {
    pictured_ = failure;
    picture_ = picture->to_json();
    picture_.update({{"check", check_},
                     {"tensor", failure.tensor},
                     {"role", failure.role},
                     {"step", failure.step.value_or(0)}});
  }
  const auto place = std::upper_bound(failures_.begin(), failures_.end(), failure, order_);
  failures_.insert(place, std::move(failure));
  if (failures_.size() > kMostFailures) failures_.pop_back();
}

void Findings::add(const TensorKey& key, std::optional<int> rank, std::string message,
                   const BytePicture* picture) {
  if (key.microbatch >= 0) message += fmt::format("\nin microbatch {}", key.microbatch);
  add({"", key.step, key.name, key.role, rank, std::move(message)}, picture);
}

void Findings::add_for_metric(std::string name, int step, std::string message,
                              std::optional<int> rank) {
  add({.step = step, .role = std::move(name), .rank = rank, .message = std::move(message)});
}

std::string code_text(uint8_t code, Dtype format) {
  return fmt::format("0x{:02x} ({})", code, decode_fp8(code, format));
}

std::string layer_of(const std::string& name) {
  return name.substr(0, name.rfind('.'));
}

}  // namespace fp8check
