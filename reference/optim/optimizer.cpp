#include "optim/optimizer.h"

namespace reference {

// Each is defined in a file of its own.
using MakeOptimizer = std::unique_ptr<Optimizer>(const OptimizerContext&);
MakeOptimizer make_adamw;
MakeOptimizer make_sgd;

std::unique_ptr<Optimizer> make_optimizer(const OptimizerContext& context) {
  switch (context.config.optimizer) {
    case OptimizerKind::kAdamw:
      return make_adamw(context);
    case OptimizerKind::kSgd:
      return make_sgd(context);
  }
  fail("there is no optimizer ", name_of(context.config.optimizer));
}

}  // namespace reference
