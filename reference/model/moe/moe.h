#pragma once

#include "model/moe/dispatcher.h"
#include "model/moe/experts.h"
#include "model/moe/router.h"

namespace reference {

// A mixture of experts in the place of the MLP. Each rank of a microbatch routes its own share of
// the tokens, so without sequence parallelism the results are gathered over TP.
class Moe final : public FeedForward {
 public:
  Moe(ModelState& state, Section& section);

  Tensor forward(const Tensor& x, const Pass& pass) override;
  Tensor backward(const Tensor& dy, const Pass& pass) override;

 private:
  Tensor own_share(const Tensor& rows) const;
  Tensor whole(const char* label, const Tensor& share) const;
  std::vector<Wave> plan(const Tensor& choices, const Pass& pass) const;

  Rank& rank_;
  Router router_;
  std::unique_ptr<Mlp> shared_;
  Experts experts_;
  std::unique_ptr<Dispatcher> dispatcher_;
};

}  // namespace reference
