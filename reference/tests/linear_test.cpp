#include "model/linear.h"

#include "tests/support.h"

namespace reference {
namespace {

// A layer, with the weight `w`, that may have several microbatches in flight.
class LoneLinear {
 public:
  LoneLinear(Rank& rank, const Tensor& w)
      : model_(rank),
        linear_(model_,
                {Section::layer(0).next("fc1"), rank.dense, w.size(1), w.size(0), Split::kColumn}) {
    model_.forward_history.allocate();
    model_.backward_history.allocate();
    weight().value = w;
    weight().grad = at::zeros_like(w);
  }

  Tensor forward(const Tensor& x) { return linear_.forward(x, pass()); }

  // The gradients of the input and of the weight, joined.
  Tensor backward(const Tensor& dy) {
    weight().grad.zero_();
    const Tensor dx = linear_.backward(dy, pass());
    return at::cat({dx, weight().grad});
  }

 private:
  Parameter& weight() { return model_.parameters.front(); }
  Pass pass() { return {batch_, PassMode::kTrain, model_.forward_history.scales(), &tape_}; }

  ModelState model_;
  Linear linear_;
  Microbatch batch_;
  Tape tape_;
};

TEST(Linear, TakesAnyNumberOfRowsInEachCall) {
  at::manual_seed(1);
  const Tensor w = at::randn({12, 8}, at::kDouble);
  for (size_t recipe = 0; recipe < spellings(RecipeKind::kOff).size(); ++recipe) {
    const Options options{.bias = false, .fp8 = static_cast<RecipeKind>(recipe), .fp8_block = 4};
    const double coarse = options.fp8 == RecipeKind::kNvfp4 ? 2 : 1;  // it has one bit of mantissa
    on_ranks(options, [&](Rank& rank) {
      LoneLinear shared(rank, w);
      std::vector<std::pair<Tensor, Tensor>> in_flight;  // dy, and what a layer of its own gives
      for (const int64_t rows : {5, 0, 40, 5}) {
        const Tensor x = at::randn({rows, 8}, at::kDouble);
        const Tensor dy = at::randn({rows, 12}, at::kDouble);
        LoneLinear fresh(rank, w);
        const Tensor y = shared.forward(x);
        EXPECT_TRUE(y.equal(fresh.forward(x)));
        EXPECT_LE((y - x.mm(w.t())).norm().item<double>(), coarse * 0.1 * y.norm().item<double>());
        const Tensor wanted = at::cat({dy.mm(w), dy.t().mm(x)});
        const Tensor& found = in_flight.emplace_back(dy, fresh.backward(dy)).second;
        EXPECT_LE((found - wanted).norm().item<double>(),
                  coarse * 0.15 * wanted.norm().item<double>());
      }
      for (auto call = in_flight.rbegin(); call != in_flight.rend(); ++call)
        EXPECT_TRUE(shared.backward(call->first).equal(call->second)) << name_of(options.fp8);
    });
  }
}

}  // namespace
}  // namespace reference
