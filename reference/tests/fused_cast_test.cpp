// Each device's own kernels against ATen's operators. ci/gpu-test runs the instances named Gpu.
#include "fp8/quantizer.h"
#include "tests/support.h"

namespace reference {
namespace {

Tensor every_code() {
  return at::arange(256).to(at::kByte);
}

// Every code, every midpoint, the overflow edges, and the fp32 neighbours of all of those.
Tensor hard_values(const Format& format) {
  const Tensor finite =
      every_code().slice(0, 0, format.max_code + 1).view(scalar_type(format)).to(at::kFloat);
  const Tensor ladder = at::cat({finite, (2 * finite[-1] - finite[-2]).view({1})});
  const Tensor points = at::cat({ladder, (ladder.slice(0, 1) + ladder.slice(0, 0, -1)) / 2,
                                 at::tensor({1e-45F, 1e-38F, 1e30F, 3e38F, INFINITY, NAN})});
  const Tensor near = at::cat({points, points.nextafter(at::zeros_like(points)),
                               points.nextafter(at::full_like(points, INFINITY))});
  return at::cat({near, -near});
}

// `values` again and again, to fill that shape.
Tensor filling(const Tensor& values, int64_t rows, int64_t cols) {
  return values.take(at::arange(rows * cols).remainder(values.numel())).view({rows, cols});
}

Tensor spread_out(int64_t rows, int64_t cols) {
  at::manual_seed(1);
  return at::randn({rows, cols}, at::kDouble) * at::exp2(at::randint(-30, 8, {rows, cols}));
}

// NaNs may differ from each other; zeros may not.
bool same_numbers(const Tensor& a, const Tensor& b) {
  const Tensor is_nan = a.isnan();
  return is_nan.equal(b.isnan()) &&
         bytes_of(a.masked_fill(is_nan, 0)).equal(bytes_of(b.masked_fill(is_nan, 0)));
}

// The module must be loaded before the first test, whatever that test's device.
class CudaFirst : public testing::Environment {
  void SetUp() override {
    const testing::UnitTest& all = *testing::UnitTest::GetInstance();
    for (int i = 0; i < all.total_test_suite_count(); ++i) {
      const testing::TestSuite& suite = *all.GetTestSuite(i);
      // A failure is left to those tests, which load it again.
      if (suite.should_run() && std::string_view(suite.name()).starts_with("Gpu/"))
        failure_of(load_cuda);
    }
  }
};

const testing::Environment* const kCudaFirst = testing::AddGlobalTestEnvironment(new CudaFirst);

class FusedCast : public testing::TestWithParam<at::DeviceType> {
 protected:
  void SetUp() override {
    own = GetParam() == at::kCPU ? make_cpu() : make_gpu(load_cuda(), 0);
    if (GetParam() == at::kCPU) return;
    ASSERT_GE(load_cuda().compute_capability(), 80) << "this GPU uses ATen's operators";
  }

  static Numerics numerics() { return {GetParam(), true}; }
  static Tensor upload(const Tensor& tensor) { return tensor.to(GetParam()); }

  void expect_plain_bits(const Tensor& values, const Tiling& tiling, const Tensor& scale,
                         const Format& format) const {
    const Tensor amax = plain.amax_of(values, tiling);
    const Tensor codes = plain.encode(values, tiling, scale, format, {}).codes;
    const Encoded fused =
        own->encode(values, tiling, scale, format, {.amax = true, .transposed = true});
    EXPECT_TRUE(fused.codes.equal(codes));
    EXPECT_TRUE(fused.amax.equal(amax));
    EXPECT_TRUE(fused.transposed.is_contiguous() && fused.transposed.equal(codes.t()));
    EXPECT_TRUE(own->amax_of(values, tiling).equal(amax));
    EXPECT_TRUE(own->encode(values, tiling, scale, format, {}).codes.equal(codes));
    const Quantized matrix{codes, tiling, format, 1 / scale};
    for (const at::ScalarType type : {at::kFloat, at::kDouble})
      EXPECT_TRUE(same_numbers(own->decode(matrix, type), plain.decode(matrix, type)));
  }

  // In each type and format, and with scales that saturate some values.
  void expect_plain_bits_for_all(const Tensor& source, const Tiling& tiling) const {
    for (const at::ScalarType type : {at::kDouble, at::kFloat, at::kBFloat16}) {
      for (const Format* format : {&kE4M3, &kE5M2}) {
        SCOPED_TRACE(testing::Message() << source.sizes() << " " << type << " " << format->name);
        const Tensor values = upload(source.to(type));
        const Tensor scale = plain.ratio_scale(3 * format->max, plain.amax_of(values, tiling));
        expect_plain_bits(values, tiling, scale, *format);
      }
    }
  }

  const Device plain{GetParam()};
  std::unique_ptr<Device> own;
};

TEST_P(FusedCast, RoundsEveryCodeMidpointAndEdgeAsThePlainCastDoes) {
  for (const auto& [rows, cols] : {std::pair{40, 48}, std::pair{37, 51}}) {
    const Tiling tiling({}, Placement::whole(rows, cols), numerics());
    for (const Format* format : {&kE4M3, &kE5M2}) {
      const Tensor values = upload(filling(hard_values(*format), rows, cols));
      ASSERT_GE(values.numel(), hard_values(*format).numel());
      for (const float scale : {1.0F, 0.25F, 3.7F, 1e38F}) {
        const Tensor grid = upload(at::full({1, 1}, scale));
        expect_plain_bits(values, tiling, grid, *format);
        // Just beside a midpoint, rounding straight from float64 would give another code.
        expect_plain_bits(values.to(at::kDouble) * (1 + 1e-12), tiling, grid, *format);
      }
    }
  }
}

TEST_P(FusedCast, TakesEveryBf16Value) {
  const Tensor values = at::arange(-32768, 32768).to(at::kShort).view(at::kBFloat16);
  const Tiling tiling({}, Placement::whole(256, 256), numerics());
  for (const Format* format : {&kE4M3, &kE5M2}) {
    expect_plain_bits(upload(values.view({256, 256})), tiling, upload(at::ones({1, 1})), *format);
  }
}

TEST_P(FusedCast, TakesAnyShape) {
  for (const auto& [rows, cols] : std::vector<std::pair<int64_t, int64_t>>{
           {1, 1}, {8, 8}, {3, 129}, {128, 128}, {136, 264}, {392, 8}, {131, 67}, {16, 1028}}) {
    expect_plain_bits_for_all(spread_out(rows, cols),
                              {{}, Placement::whole(rows, cols), numerics()});
  }
}

TEST_P(FusedCast, TakesAnyTilesOfAShard) {
  for (const int64_t rows : {20, 200}) {
    const Placement shard{Extent::split(3 * rows, 1, 3, 2), Extent::split(144, 1, 2)};
    for (const Tile tile :
         {Tile{1, 0}, Tile{0, 1}, Tile{1, 32}, Tile{32, 1}, Tile{24, 24}, Tile{1024, 1024}}) {
      expect_plain_bits_for_all(spread_out(rows, 72), {tile, shard, numerics()});
    }
  }
}

TEST_P(FusedCast, TakesViewsThatAreStridedOrNotAligned) {
  const Tiling tiling({}, Placement::whole(16, 16), numerics());
  const Tensor buffer = upload(spread_out(1, 513).to(at::kBFloat16).view({-1}));
  for (const Tensor& view : {buffer.slice(0, 1, 257), buffer.slice(0, 0, 512, 2)}) {
    expect_plain_bits(view.view({16, 16}), tiling, upload(at::ones({1, 1})), kE4M3);
  }
}

TEST_P(FusedCast, FindsTheAmaxAmongNans) {
  for (const int64_t cols : {264, 7}) {
    const Tiling tiling({}, Placement::whole(136, cols), numerics());
    const Tensor values = at::full({136, cols}, NAN);
    EXPECT_EQ(own->amax_of(upload(values), tiling).item<float>(), 0);
    values[-1][-1].fill_(-1e-42F);
    EXPECT_EQ(own->amax_of(upload(values), tiling).item<float>(), 1e-42F);
  }
}

TEST_P(FusedCast, DecodesEveryCode) {
  const Tiling tiling({}, Placement::whole(1, 256), numerics());
  const Tensor codes = every_code().unsqueeze(0);
  for (const Format* format : {&kE4M3, &kE5M2}) {
    EXPECT_TRUE(same_numbers(own->decode({upload(codes), tiling, *format}, at::kDouble).cpu(),
                             plain.decode({codes, tiling, *format}, at::kDouble)));
  }
}

TEST_P(FusedCast, ChoosesScalesAsThePlainOperatorsDo) {
  const Tensor amax = at::cat({spread_out(1, 999)[0].to(at::kFloat), hard_values(kE5M2)}).abs();
  const Tensor numbers = amax.masked_select(amax.isnan().logical_not());  // as an amax is
  for (const auto rule : {&Device::ratio_scale, &Device::floored_ratio_scale, &Device::e8m0_scale})
    EXPECT_TRUE(((*own).*rule)(448, upload(numbers)).cpu().equal((plain.*rule)(448, numbers)));
  for (const auto rule : {&Device::power_of_two_below, &Device::inverse_scale})
    EXPECT_TRUE(((*own).*rule)(upload(numbers)).cpu().equal((plain.*rule)(numbers)));
}

// Of the operands' dequantized values. The sides of 300 are beyond what a GPU does in one launch.
TEST_P(FusedCast, MultipliesCodesAsAFloat64ProductDoes) {
  const Config config{};
  run_thread_ranks(1, [&](Transport& transport) {
    Rank rank(config, transport, *own);
    AmaxHistory history(rank, "", kE4M3);
    const auto operand_of = [&](const Cast& cast, const Tensor& values) {
      return cast(upload(values), Extent::whole(values.size(0)), {history.scales(), false},
                  /*with_transposed=*/false);
    };
    const auto source_of = [&](const Tensor& values) {
      return CastSource{
          "", TensorKind::kWeight, Extent::whole(values.size(1)), rank.dense, false, history};
    };
    const CastRule e4m3{&find_recipe(RecipeKind::kCurrent), &kE4M3};
    const CastRule e5m2{&find_recipe(RecipeKind::kCurrent), &kE5M2};
    for (const auto& [m, n, k] : {std::array{16, 96, 32}, {5, 37, 150}, {300, 300, 300}}) {
      for (const auto& [of_a, of_b] :
           {std::pair{Tile{}, Tile{}}, {Tile{1, 24}, Tile{24, 24}}, {Tile{}, Tile{0, 1}}}) {
        for (const GemmKind kind : {GemmKind::kFprop, GemmKind::kDgrad, GemmKind::kWgrad}) {
          const bool turn_a = kind == GemmKind::kWgrad;
          const bool turn_b = kind != GemmKind::kFprop;
          const Tensor x = turn_a ? spread_out(k, m) : spread_out(m, k);
          const Tensor y = turn_b ? spread_out(k, n) : spread_out(n, k);
          const Cast cast_a(rank, source_of(x), e5m2, of_a);
          const Cast cast_b(rank, source_of(y), e4m3, of_b);
          const Operand a = operand_of(cast_a, x);
          const Operand b = operand_of(cast_b, y);
          const Tensor left = Factor{a.quantized(), turn_a}.oriented(a.dequantized(at::kDouble));
          const Tensor right =
              Factor{b.quantized(), turn_b}.oriented(b.dequantized(at::kDouble)).t();
          const Tensor error = (gemm(rank, kind, a, b) - left.mm(right)).abs();
          EXPECT_TRUE(error.le(1e-13 * left.abs().mm(right.abs())).all().item<bool>())
              << name_of(kind) << " " << k;
        }
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Cpu, FusedCast, testing::Values(at::kCPU));
INSTANTIATE_TEST_SUITE_P(Gpu, FusedCast, testing::Values(at::kCUDA));

}  // namespace
}  // namespace reference
