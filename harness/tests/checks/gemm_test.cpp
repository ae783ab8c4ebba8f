#include <cmath>
#include <numeric>
#include <random>

#include "harness/record/formats.h"
#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

struct ToyGemm {
  int64_t inner = 256;
  double factor = 1;   // of the result
  double slip = 0;     // of its first element
  double operand = 1;  // a factor of `left`, which the result follows
  Json fields = Json::object();

  void add_to(ToyRun& run, int rank = 0) const {
    constexpr int64_t kSide = 8;
    std::mt19937 random(1);
    std::vector<double> left(kSide * inner);
    std::vector<double> right(kSide * inner);
    for (double& value : left) value = operand * (static_cast<double>(random() % 17) - 8);
    for (double& value : right) value = static_cast<double>(random() % 17) - 8;
    std::vector<uint16_t> result;
    for (int64_t at = 0; at < kSide * kSide; ++at) {
      const double sum =
          std::inner_product(&left[at / kSide * inner], &left[at / kSide * inner] + inner,
                             &right[at % kSide * inner], at == 0 ? slip : 0);
      result.push_back(std::bit_cast<uint32_t>(round_to_bf16(static_cast<float>(factor * sum))) >>
                       16U);
    }
    Json line{{"type", "gemm"}, {"step", 2},        {"name", kFirstWeight}, {"gemm", "dgrad"},
              {"left", "data"}, {"right", "right"}, {"result", "result"}};
    line.update(fields);
    run.add(rank, line,
            {{"data", test_array("F64", {kSide, inner}, left)},
             {"right", test_array("F64", {kSide, inner}, right)},
             {"result", test_array("BF16", {kSide, kSide}, result)}});
  }

  std::string verdict() const {
    ToyRun run;
    add_to(run);
    return told(run.check("gemm"));
  }
};

TEST(Gemm, AllowsRoundingAndNotOnePercent) {
  for (const int64_t inner : {16, 256, 8192}) {
    EXPECT_EQ(ToyGemm{.inner = inner}.verdict(), "pass");
    EXPECT_THAT((ToyGemm{.inner = inner, .factor = 1.01}.verdict()),
                AllOf(StartsWith("step 2, layers.2.fc.weight, rank 0: the dgrad GEMM's result"),
                      HasSubstr("it is 1.0")));
  }
}

TEST(Gemm, FindsOneWrongElement) {
  EXPECT_THAT(ToyGemm{.slip = 16}.verdict(), HasSubstr("is not the product"));
  EXPECT_THAT(ToyGemm{.slip = NAN}.verdict(), HasSubstr("worst: "));
}

TEST(Gemm, FastAccumulationMayLoseMoreOfALongSum) {
  EXPECT_EQ((ToyGemm{.inner = 8192, .factor = 0.99, .fields = {{"fast", true}}}.verdict()), "pass");
  EXPECT_NE((ToyGemm{.inner = 256, .factor = 0.99, .fields = {{"fast", true}}}.verdict()), "pass");
}

// One token's gradient is large. The tensor cores then drop the others, which agree in sign.
TEST(Gemm, AllowsTheLossOfManySmallTermsOfOneSign) {
  const auto verdict = [](double second_sign, float result) {
    std::vector<double> left(128, 0x1p-14);
    for (size_t at = 1; at < left.size(); at += 2) left[at] *= second_sign;
    left[0] = 1;
    ToyRun run;
    run.add(0,
            {{"type", "gemm"},
             {"step", 2},
             {"name", kFirstWeight},
             {"gemm", "wgrad"},
             {"left", "data"},
             {"right", "right"},
             {"result", "result"}},
            {{"data", test_array("F64", {1, 128}, left)},
             {"right", test_array("F64", {1, 128}, std::vector<double>(128, 1))},
             {"result", test_array("F32", {1, 1}, std::vector<float>{result})}});
    return told(run.check("gemm"));
  };
  EXPECT_EQ(verdict(1, 1), "pass");
  EXPECT_NE(verdict(1, 0.99F), "pass");
  EXPECT_NE(verdict(-1, 0.993F), "pass");
}

TEST(Gemm, RanksThatGatheredAnOperandMustHoldTheSame) {
  const auto with_second = [](double operand) {
    ToyRun run(2);
    ToyGemm{.fields = {{"left_gathered_by", "both"}}}.add_to(run, 0);
    ToyGemm{.operand = operand, .fields = {{"left_gathered_by", "both"}}}.add_to(run, 1);
    return told(run.check("gemm"));
  };
  EXPECT_EQ(with_second(1), "pass");
  EXPECT_THAT(with_second(1.25), HasSubstr("gathered gradient differs from rank 0's"));
}

TEST(Gemm, SaysWhatWasLeftOut) {
  ToyRun run;
  ToyGemm{.fields = {{"left_out", "it is fused"}}}.add_to(run);
  EXPECT_EQ(told(run.check("gemm")), "n/a");
  EXPECT_THAT(run.check("gemm").not_compared, ElementsAre("some dgrad GEMMs: it is fused"));
}

TEST(Gemm, ShapesThatDoNotFitDamageTheRecord) {
  ToyRun run;
  ToyGemm{.fields = {{"result", "right"}}}.add_to(run);
  EXPECT_THAT(told(run.check("completed")), HasSubstr("give [R, K], [C, K] and [R, C]"));
}

}  // namespace
}  // namespace fp8check
