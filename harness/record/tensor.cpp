#include "harness/record/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>

namespace fp8check {
namespace {

std::vector<float> load_scales(const StoredScales& stored, int64_t count) {
  std::vector<float> scales(count);
  Chunk<double> values;
  for_each_chunk(count, [&](int64_t first, int64_t length) {
    widen(stored.dtype, stored.data + first * width_of(stored.dtype), length, values.data());
    narrow(values.data(), length, Dtype::kF32, scales.data() + first);
  });
  return scales;
}

std::vector<float> reciprocals(std::vector<float> scales) {
  for (float& scale : scales) scale = std::min(1 / scale, std::numeric_limits<float>::max());
  return scales;
}

std::optional<int64_t> first_gap(const Tensor& tensor) {
  TensorReader reader(tensor);
  for (int64_t global = 0, end = tensor.count(); global < end;) {
    const std::optional<Stretch> stretch = reader.seek(global);
    if (!stretch) return global;
    global += stretch->length;
  }
  return std::nullopt;
}

bool has_finite_codes(const Tensor& tensor) {
  return std::all_of(tensor.distinct.begin(), tensor.distinct.end(), [&](size_t index) {
    const Piece& piece = tensor.pieces[index];
    return std::isfinite(decode_fp8(largest_code(piece.data, piece.place.count), piece.dtype));
  });
}

}  // namespace

RowId Piece::row_id(int64_t row_in_box) const {
  RowId id;
  std::memcpy(id.data(), rows + row_in_box * sizeof id, sizeof id);
  return id;
}

std::vector<float> Piece::scales() const {
  return scale.data != nullptr ? load_scales(scale, tiles.count()) : reciprocals(inverse_scales());
}

std::vector<float> Piece::inverse_scales() const {
  if (scale_inv.data == nullptr) return reciprocals(scales());
  std::vector<float> inverses = load_scales(scale_inv, tiles.count());
  if (tensor_scale) {
    for (float& inverse : inverses) inverse *= 1 / *tensor_scale;
  }
  return inverses;
}

int64_t WholeTensor::copies() const {
  int64_t held = 0;
  for (const PieceSummary& piece : pieces) held += piece.count;
  return held % product(shape) == 0 ? held / product(shape) : 0;
}

double WholeTensor::largest() const {
  double found = 0;
  for (const PieceSummary& piece : pieces) found = max_or_nan(found, piece.largest);
  return found;
}

double WholeTensor::norm() const {
  double squares = 0;
  for (const PieceSummary& piece : pieces) squares += piece.squares;
  return copies() == 0 ? NAN : std::sqrt(squares / static_cast<double>(copies()));
}

void Tensor::survey(bool by_codes) {
  std::set<Region> places;
  for (size_t index = 0; index < pieces.size(); ++index) {
    if (places.insert(pieces[index].place).second) distinct.push_back(index);
  }
  gap = first_gap(*this);
  if (gap) return;
  if (by_codes) {
    largest = has_finite_codes(*this) ? 0 : NAN;
    return;
  }
  TensorReader reader(*this);
  Chunk<double> values;
  double squares = 0;
  for_each_chunk(count(), [&](int64_t global, int64_t length) {
    reader.values(global, length, values.data());
    largest = max_or_nan(largest, largest_magnitude(values.data(), length));
    squares += sum_of_squares(values.data(), length);
  });
  norm = std::sqrt(squares);
}

std::optional<Stretch> TensorReader::seek(int64_t global) {
  for (size_t tried = 0; tried < tensor_.distinct.size(); ++tried) {
    if (const auto stretch = tensor_.pieces[current()].place.at_global(global)) return stretch;
    cursor_ = (cursor_ + 1) % tensor_.distinct.size();
  }
  return std::nullopt;
}

int TensorReader::rank_at(int64_t global) {
  cursor_ = 0;
  seek(global);
  return tensor_.pieces[current()].rank;
}

template <typename Visit>
void TensorReader::for_each_part(int64_t global, int64_t length, Visit visit) {
  for (int64_t done = 0; done < length;) {
    std::optional<Stretch> part = seek(global + done);
    if (!part) throw std::logic_error("a tensor with a gap was read");
    part->length = std::min(part->length, length - done);
    visit(tensor_.pieces[current()], *part, done);
    done += part->length;
  }
}

void TensorReader::expand_inverses(const Stretch& part, float* out) {
  const Piece& piece = tensor_.pieces[current()];
  std::vector<float>& inverses = inverses_[current()];
  if (inverses.empty()) inverses = piece.inverse_scales();
  piece.tiles.expand(inverses, piece.place.first + part.local, part.length, out);
}

void TensorReader::values(int64_t global, int64_t length, double* out) {
  for_each_part(global, length, [&](const Piece& piece, const Stretch& part, int64_t done) {
    widen(piece.dtype, piece.at(part.local), part.length, out + done);
    if (!is_fp8(piece.dtype)) return;
    Chunk<float> inverses;
    expand_inverses(part, inverses.data());
    multiply(inverses.data(), part.length, out + done);
  });
}

void TensorReader::singles(int64_t global, int64_t length, Dtype via, float* out) {
  Chunk<double> wide;
  values(global, length, wide.data());
  narrow(wide.data(), length, via, out);
}

void TensorReader::codes(int64_t global, int64_t length, uint8_t* out, float* inverses) {
  for_each_part(global, length, [&](const Piece& piece, const Stretch& part, int64_t done) {
    std::copy_n(piece.at(part.local), part.length, out + done);
    expand_inverses(part, inverses + done);
  });
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.count());
  TensorReader reader(tensor);
  for_each_chunk(tensor.count(), [&](int64_t global, int64_t length) {
    reader.values(global, length, &values[global]);
  });
  return values;
}

}  // namespace fp8check
