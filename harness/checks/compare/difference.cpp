#include "harness/checks/compare/difference.h"

#include <fmt/format.h>
#include <zlib.h>

#include <cmath>
#include <cstring>

namespace fp8check {
namespace {

template <typename Visit>
void for_each_value_pair(const Tensor& ours, const Tensor& theirs, Visit visit) {
  PairReader pair(ours, theirs);
  for_each_chunk(ours.count(), [&](int64_t global, int64_t length) {
    const auto [a, b] = pair.values(global, length);
    for (int64_t i = 0; i < length && !std::isfinite(theirs.largest); ++i) {
      if (!std::isfinite(a[i]) && same_number(a[i], b[i])) a[i] = b[i] = 0;
    }
    visit(global, length, a, b);
  });
}

struct CodeChunk {
  Chunk<uint8_t> codes;
  Chunk<float> inverses;

  void read(TensorReader& reader, int64_t global, int64_t length) {
    reader.codes(global, length, codes.data(), inverses.data());
    drop_sign_of_zero(codes.data(), length);
  }
};

// A run of scale changes, hashed in batches: MXFP8's columnwise copy has one for every element.
class ScaleDigest {
 public:
  void add(int64_t global, const Chunk<float>& inverses, int64_t length) {
    const bool even = std::memcmp(inverses.data(), &inverses[1], (length - 1) * sizeof(float)) == 0;
    size_t count = 0;
    for (int64_t i = 0; i < (even ? 1 : length); ++i) {
      const auto bits = std::bit_cast<uint32_t>(inverses[i]);
      changes_[count] = static_cast<uint64_t>(global + i) << 32U | bits;
      count += std::exchange(last_, bits) != bits ? 1 : 0;
    }
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(changes_.data()), count * sizeof(uint64_t));
  }

  uLong crc() const { return crc_; }

 private:
  Chunk<uint64_t> changes_{};
  uint32_t last_ = 0;
  uLong crc_ = 0;
};

}  // namespace

ValueDifference value_difference(const Tensor& ours, const Tensor& theirs, double allowed) {
  ValueDifference found;
  for_each_value_pair(
      ours, theirs,
      [&](int64_t global, int64_t length, const Chunk<double>& a, const Chunk<double>& b) {
        const double largest = largest_difference(a.data(), b.data(), length);
        const bool worst = !std::isnan(found.largest) && !(largest <= found.largest);
        if (worst) found.largest = largest;
        if (largest <= allowed) return;
        for (int64_t i = length; i-- > 0;) {
          const double difference = std::abs(a[i] - b[i]);
          found.beyond += difference <= allowed ? 0 : 1;
          if (worst && same_number(difference, largest))
            found = {largest, found.beyond, global + i, a[i], b[i]};
        }
      });
  return found;
}

double largest_finite(const Tensor& tensor) {
  if (std::isfinite(tensor.largest)) return tensor.largest;
  TensorReader reader(tensor);
  Chunk<double> values;
  double largest = 0;
  for_each_chunk(tensor.count(), [&](int64_t global, int64_t length) {
    reader.values(global, length, values.data());
    for (int64_t i = 0; i < length; ++i) {
      if (std::isfinite(values[i])) largest = std::max(largest, std::abs(values[i]));
    }
  });
  return largest;
}

double distance_between(const Tensor& ours, const Tensor& theirs) {
  double squares = 0;
  for_each_value_pair(
      ours, theirs,
      [&](int64_t /*global*/, int64_t length, Chunk<double>& a, const Chunk<double>& b) {
        for (int64_t i = 0; i < length; ++i) a[i] -= b[i];
        squares += sum_of_squares(a.data(), length);
      });
  return std::sqrt(squares);
}

int64_t count_changed(const Tensor& before, const Tensor& after, const Region& region,
                      int64_t enough) {
  PairReader pair(before, after);
  int64_t changed = 0;
  region.for_each_stretch(kChunk, [&](const Stretch& part) {
    if (changed >= enough) return;
    const auto [a, b] = pair.values(part.global, part.length);
    for (int64_t i = 0; i < part.length; ++i) changed += same_number(a[i], b[i]) ? 0 : 1;
  });
  return changed;
}

double round_factor(double ratio) {
  constexpr double kNearEnough = 0.05;
  if (!std::isnormal(ratio) || ratio < 0) return 1;
  const double factor = ratio > 1 ? std::round(ratio) : 1 / std::round(1 / ratio);
  return std::abs(ratio / factor - 1) < kNearEnough ? factor : 1;
}

CodeDifference code_difference(const Tensor& ours, const Tensor& theirs, BytePicture& picture) {
  CodeDifference found;
  TensorReader our_reader(ours);
  TensorReader their_reader(theirs);
  CodeChunk a;
  CodeChunk b;
  for_each_chunk(ours.count(), [&](int64_t global, int64_t length) {
    a.read(our_reader, global, length);
    b.read(their_reader, global, length);
    if (std::memcmp(a.codes.data(), b.codes.data(), length) == 0 &&
        std::memcmp(a.inverses.data(), b.inverses.data(), length * sizeof(float)) == 0) {
      return;
    }
    for (int64_t i = 0; i < length; ++i) {
      if (a.inverses[i] != b.inverses[i] && found.scales++ == 0) found.first_scale = global + i;
      if (a.codes[i] == b.codes[i]) continue;
      if (found.codes++ == 0) found.first_code = global + i;
      picture.mark(global + i);
    }
  });
  return found;
}

std::string fp8_digest(const Tensor& tensor) {
  TensorReader reader(tensor);
  CodeChunk chunk;
  uLong codes = 0;
  ScaleDigest scales;
  for_each_chunk(tensor.count(), [&](int64_t global, int64_t length) {
    chunk.read(reader, global, length);
    codes = crc32_z(codes, chunk.codes.data(), length);
    scales.add(global, chunk.inverses, length);
  });
  return fmt::format("bytes {:08x} scales {:08x}", codes, scales.crc());
}

RoleSizes largest_by_role(const Record& record) {
  RoleSizes sizes;
  for (const auto& [key, tensor] : record.tensors) {
    double& size = sizes[{key.step, key.role}];
    size = std::max(size, largest_finite(tensor));
  }
  return sizes;
}

}  // namespace fp8check
