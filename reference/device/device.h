// All that differs between the CPU and a GPU. Codes are bytes. Amaxes and scales are fp32 grids, as
// a tiling lays them out.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "cast/tiling.h"
#include "device/copy_stream.h"

namespace reference {

// These throw for a format that ATen and the GPU's kernels do not know.
Fp8Type fp8_type_of(const Format& format);
at::ScalarType scalar_type(const Format& format);

struct CastExtras {
  bool amax = false;
  bool transposed = false;
};

struct Encoded {
  Tensor codes;
  Tensor amax;
  Tensor transposed;  // the codes, as a contiguous [cols, rows]
};

// A matrix of codes, and what gives them their values.
struct Quantized {
  Tensor codes;
  const Tiling& tiling;
  const Format& format;
  Tensor scale_inv;   // undefined stands for 1
  Tensor transposed;  // if the cast made it
};

// One side of a product, seen as [outer, contraction].
struct Factor : Quantized {
  Tensor oriented(const Tensor& matrix) const { return is_transposed ? matrix.t() : matrix; }
  int64_t outer() const { return codes.size(is_transposed ? 1 : 0); }
  int64_t contraction() const { return codes.size(is_transposed ? 0 : 1); }

  bool is_transposed;
  bool pads_rows = false;  // they are an expert's tokens, which tensor cores take with added zeros
};

// This class computes with ATen's operators, which run anywhere. A subclass replaces those for
// which it has a faster kernel, and must give the same bits.
class Device {
 public:
  explicit Device(at::Device where) : where_(where) {}
  virtual ~Device() = default;

  at::Device where() const { return where_; }

  // The versions of its libraries, for the record.
  virtual std::map<std::string, std::string> environment() const { return {}; }

  virtual CopyStream copy_stream(double delay_ms) const { return {where_, nullptr, delay_ms}; }

  // Of the values rounded to fp32. NaN is ignored, as in TransformerEngine.
  virtual Tensor amax_of(const Tensor& values, const Tiling& tiling) const;

  // The largest of each tile's `magnitudes`, in their own type. NaN is kept.
  virtual Tensor tile_max(const Tensor& magnitudes, const Tiling& tiling) const;

  // Rounds to fp32, multiplies in fp32, clamps to the format's range and rounds to nearest even.
  virtual Encoded encode(const Tensor& values, const Tiling& tiling, const Tensor& scale,
                         const Format& format, CastExtras extras) const;

  // The same, but a magnitude between two codes goes up if its share of the way exceeds its entry
  // of `draws`, which are fp32 and lie between 0 and 1.
  Tensor encode_stochastically(const Tensor& values, const Tiling& tiling, const Tensor& scale,
                               const Format& format, const Tensor& draws) const;

  // `type` is float or double.
  virtual Tensor decode(const Quantized& matrix, at::ScalarType type) const;

  // limit / amax, correctly rounded and finite; 1 where amax is 0 or infinite.
  virtual Tensor ratio_scale(float limit, const Tensor& amax) const;

  // torchao's: limit / max(amax, 1e-12), divided in float64.
  virtual Tensor floored_ratio_scale(float limit, const Tensor& amax) const;

  // 2^(127 - e), for the E8M0 byte e = ceil(log2(amax / limit)) + 127 within 0..254.
  virtual Tensor e8m0_scale(float limit, const Tensor& amax) const;

  virtual Tensor power_of_two_below(const Tensor& scale) const;
  virtual Tensor inverse_scale(const Tensor& scale) const;

  // a b', from the codes' values in `type`, which is float or double.
  virtual Tensor multiply(const Factor& a, const Factor& b, at::ScalarType type) const;

  virtual bool has_bf16_products() const { return true; }
  virtual bool has_tensor_cores() const { return false; }  // for FP8

  // a b', if there is a kernel for these operands' scales and shapes.
  virtual std::optional<Tensor> multiply_on_tensor_cores(const Factor& /*a*/, const Factor& /*b*/,
                                                         at::ScalarType /*result*/,
                                                         bool /*fast_accumulation*/) const {
    return std::nullopt;
  }

 protected:
  static constexpr double kLeastAmax = 1e-12;
  static constexpr int32_t kExponentBits = 0x7F800000;
  static constexpr int32_t kExponentUnit = 1 << 23;
  static constexpr int32_t kSmallestE8m0 = 1 << 22;  // 2^-127, which is subnormal

  Encoded with_extras(const Tensor& codes, const Tensor& values, const Tiling& tiling,
                      CastExtras extras) const;

  // Multiplies by the product of one or two per-tensor scales, rounded to `product`'s type.
  virtual void apply_scales(const Tensor& product, at::TensorList scales) const;

 private:
  at::Device where_;
};

std::unique_ptr<Device> make_cpu();
std::unique_ptr<Device> make_gpu(const Cuda& cuda, int index);

}  // namespace reference
