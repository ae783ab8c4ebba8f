#include "base/dense.h"

#include <limits>

#include "tests/support.h"

namespace reference {
namespace {

using testing::HasSubstr;

Tensor drawn(at::IntArrayRef sizes, at::ScalarType type) {
  return at::randn(sizes, at::kDouble).to(type);
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.sizes() == b.sizes() && bytes_of(a.contiguous()).equal(bytes_of(b.contiguous()));
}

TEST(Dense, ArithmeticHasAtensBitsForEverySpread) {
  at::manual_seed(1);
  for (const at::ScalarType type : {at::kDouble, at::kFloat, at::kBFloat16}) {
    const Tensor a = drawn({5, 19}, type);
    for (const Tensor& b :
         {drawn({5, 19}, type), drawn({19}, type), drawn({5, 1}, type), drawn({19, 5}, type).t()}) {
      EXPECT_TRUE(same_bits(dense::add(a, b), a + b));
      EXPECT_TRUE(same_bits(dense::multiply(a, b), a * b));
      EXPECT_TRUE(same_bits(dense::larger(a, b), at::maximum(a, b)));
      const Tensor changed = a.clone();
      dense::add_to(changed, b);
      dense::multiply_by(changed, b);
      dense::subtract_from(changed, b);
      dense::scale(changed, 0.3);
      dense::raise_to(changed, b);
      EXPECT_TRUE(same_bits(changed, at::maximum(((a + b) * b - b).mul_(0.3), b)));
    }
  }
}

TEST(Dense, ConversionsHaveAtensBitsOnEveryBf16AndEveryMidpoint) {
  const Tensor tops = at::arange(-(1 << 15), 1 << 15, at::kInt) * (1 << 16);
  for (const int tail : {0, 1, 0x7FFF, 0x8000, 0x8001}) {
    const Tensor singles = (tops + tail).view(at::kFloat);
    const Tensor narrowed = dense::as(singles, at::kBFloat16);
    const Tensor is_number = singles.isnan().logical_not();
    EXPECT_TRUE(narrowed.isnan().equal(singles.isnan()));
    EXPECT_TRUE(same_bits(narrowed.masked_select(is_number),
                          singles.to(at::kBFloat16).masked_select(is_number)));
    EXPECT_TRUE(same_bits(dense::as(narrowed, at::kFloat), narrowed.to(at::kFloat)));
  }
}

// Whole numbers, whose sums are exact in any order.
TEST(Dense, ProductsAndSumsEqualAtensInEveryShapeAndOrientation) {
  at::manual_seed(1);
  const auto whole = [](at::IntArrayRef sizes) { return at::randint(-99, 99, sizes, at::kDouble); };
  for (const int64_t rows : {1, 4, 7}) {
    for (const int64_t cols : {1, 8, 15}) {
      const Tensor a = whole({3, rows, 11});
      const Tensor b = whole({3, 11, cols});
      const Tensor wanted = at::bmm(a, b);
      EXPECT_TRUE(dense::product({a}, {b}).equal(wanted));
      EXPECT_TRUE(
          dense::product({a.mT().contiguous(), true}, {b.mT().contiguous(), true}).equal(wanted));
      const Tensor matrix = dense::product({a[0]}, {b[0]});
      EXPECT_TRUE(matrix.equal(wanted[0]));
      EXPECT_TRUE(dense::column_sums(matrix, at::kDouble).equal(matrix.sum(0)));
      EXPECT_TRUE(dense::row_means(matrix).equal(matrix.mean(1, true)));
      EXPECT_TRUE(dense::total(matrix).equal(matrix.sum()));
      EXPECT_TRUE(dense::largest(matrix).equal(matrix.max()));
      EXPECT_TRUE(dense::smallest(matrix).equal(matrix.min()));
    }
  }
  EXPECT_THAT(failure_of([&] {
                dense::product({whole({2, 3})}, {whole({4, 2})});
              }),
              HasSubstr("cannot be multiplied"));
}

// A poisoned buffer must not vanish in a maximum.
TEST(Dense, NanSurvivesAMaximumFromEveryPlace) {
  const Tensor ones = at::ones({21}, at::kDouble);
  for (int64_t place = 0; place < ones.numel(); ++place) {
    const Tensor values = ones.clone();
    values[place].fill_(std::numeric_limits<double>::quiet_NaN());
    for (const Tensor& result :
         {dense::largest(values), dense::smallest(values), dense::larger(values, ones)[place],
          dense::larger(ones, values)[place]})
      EXPECT_TRUE(result.isnan().item<bool>()) << place;
  }
}

TEST(Dense, ViewsShareMemoryAndCopiesDoNot) {
  const Tensor values = at::arange(24, at::kDouble);
  const Tensor box = dense::view(dense::view(values, {20}, 4), {2, 3, 2}, 2);
  EXPECT_TRUE(box.equal(values.narrow(0, 6, 12).view({2, 3, 2})));
  const Tensor turned = dense::clone(box.transpose(0, 1));
  EXPECT_TRUE(turned.is_contiguous() && turned.equal(box.transpose(0, 1)));
  EXPECT_TRUE(dense::join({box, values}).equal(at::cat({box.flatten(), values})));
  dense::copy(box, dense::zeros({12}, at::kDouble, at::kCPU));
  EXPECT_EQ(values.count_nonzero().item<int>(), 11);
  EXPECT_EQ(turned.count_nonzero().item<int>(), 12);
  EXPECT_THAT(failure_of([&] { dense::view(values, {5, 4}, 5); }), HasSubstr("does not fit"));
  EXPECT_THAT(failure_of([&] { dense::flat(box.transpose(0, 1)); }), HasSubstr("does not fit"));
}

}  // namespace
}  // namespace reference
