// A global tensor, as the pieces that the ranks sent. Nothing is copied out of the mapped files.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/record/description.h"
#include "harness/record/geometry.h"
#include "harness/record/kernels.h"

namespace fp8check {

// One number for each tile. Null where the piece does not name it.
struct StoredScales {
  Dtype dtype = Dtype::kF32;
  const uint8_t* data = nullptr;
};

// The sample in the global batch, and the token in that sample. A negative sample marks padding.
using RowId = std::array<int64_t, 2>;

struct Piece {
  int rank = 0;
  Region place;
  Dtype dtype = Dtype::kF32;
  const uint8_t* data = nullptr;

  // Of an FP8 piece.
  Dtype via = Dtype::kF32;
  std::string group;  // of pieces that share an amax; may be empty
  // Where a group was cast as one matrix: this piece's first row in it.
  std::optional<int64_t> group_row;
  bool is_master = false;  // no copy in higher precision is kept, so its source is its own value
  TileGrid tiles;
  StoredScales scale;
  StoredScales scale_inv;
  std::optional<float> tensor_scale;  // a second level, by which each `scale_inv` is divided
  bool has_cut_tiles = false;         // of an excerpt: a scale also covers elements that it lacks

  // I64 [rows of the piece's box, 2]; null where the line has no `rows`.
  const uint8_t* rows = nullptr;

  RowId row_id(int64_t row_in_box) const;
  const uint8_t* at(int64_t local) const { return data + local * width_of(dtype); }
  // For each tile. Each is the reciprocal of the other where the piece does not name it.
  // Both levels are in them.
  std::vector<float> scales() const;
  std::vector<float> inverse_scales() const;
};

// What a rank says of its piece of a tensor that is recorded only as an excerpt.
struct PieceSummary {
  int rank = 0;
  std::string place;  // the same for copies
  int64_t count = 0;
  std::string digest;
  double largest = 0;  // these two are 0 for FP8 codes
  double squares = 0;
};

constexpr const char* kSeeWhole = "to see where, raise the probe's `whole_up_to`";

// The tensor from which an excerpt was taken.
struct WholeTensor {
  Extents shape;
  std::vector<PieceSummary> pieces;

  // How often the pieces hold each element; 0 if they cannot all be held equally often.
  int64_t copies() const;
  double largest() const;
  double norm() const;
};

struct TensorKey {
  int step = 0;
  std::string name;
  Role role;
  int microbatch = -1;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees the 0 of the implicit comparison
  auto operator<=>(const TensorKey&) const = default;
  TensorKey in_role(Role other) const { return {step, name, std::move(other), microbatch}; }
};

struct Tensor {
  Extents shape;
  Description description;
  std::vector<Piece> pieces;  // by rank; none is empty
  std::optional<WholeTensor> excerpt_of;

  // The rest is set by survey().
  std::vector<size_t> distinct;  // the first piece with each placement
  std::optional<int64_t> gap;    // the first element that no piece holds
  // Of the values, so after `scale_inv`. NaN if one is NaN; 0 if there is a gap.
  double largest = 0;
  double norm = 0;

  int64_t count() const { return product(shape); }
  // These include what an excerpt leaves out.
  const Extents& whole_shape() const { return excerpt_of ? excerpt_of->shape : shape; }
  int64_t whole_count() const { return product(whole_shape()); }
  double whole_largest() const { return excerpt_of ? excerpt_of->largest() : largest; }
  double whole_norm() const { return excerpt_of ? excerpt_of->norm() : norm; }
  bool holds_fp8() const { return !pieces.empty() && is_fp8(pieces[0].dtype); }
  // FP8 weights are only ever compared as bytes: `by_codes` leaves `largest` 0, or NaN if a code is
  // not finite.
  void survey(bool by_codes);
};

// Reads a tensor without gaps by global index, at most kChunk elements at a time.
class TensorReader {
 public:
  explicit TensorReader(const Tensor& tensor) : tensor_(tensor), inverses_(tensor.pieces.size()) {}

  // FP8 codes are multiplied by their `scale_inv`.
  void values(int64_t global, int64_t length, double* out);
  // The values, rounded to fp32 and then to `via`.
  void singles(int64_t global, int64_t length, Dtype via, float* out);
  // Of an FP8 tensor: the codes as stored, and each one's `scale_inv`.
  void codes(int64_t global, int64_t length, uint8_t* out, float* inverses);

  int rank_at(int64_t global);
  // Moves to a piece that holds this element.
  std::optional<Stretch> seek(int64_t global);

 private:
  template <typename Visit>
  void for_each_part(int64_t global, int64_t length, Visit visit);
  size_t current() const { return tensor_.distinct[cursor_]; }
  void expand_inverses(const Stretch& part, float* out);

  const Tensor& tensor_;
  size_t cursor_ = 0;
  std::vector<std::vector<float>> inverses_;  // of each piece, once needed
};

// Reads the same elements of two tensors, as TensorReader does.
class PairReader {
 public:
  PairReader(const Tensor& first, const Tensor& second) : first_(first), second_(second) {}

  // The chunks are the caller's to change, until the next call.
  std::pair<Chunk<double>&, Chunk<double>&> values(int64_t global, int64_t length) {
    first_.values(global, length, of_first_.data());
    second_.values(global, length, of_second_.data());
    return {of_first_, of_second_};
  }

 private:
  TensorReader first_;
  TensorReader second_;
  Chunk<double> of_first_;
  Chunk<double> of_second_;
};

// All of a tensor without gaps, row-major.
std::vector<double> values_of(const Tensor& tensor);

// visit(global, length) for each chunk of `count` elements.
template <typename Visit>
void for_each_chunk(int64_t count, Visit visit) {
  for (int64_t global = 0; global < count; global += kChunk) {
    visit(global, std::min(kChunk, count - global));
  }
}

// The greater, or NaN if either is.
inline double max_or_nan(double a, double b) {
  return a > b || a != a ? a : b;
}

}  // namespace fp8check
