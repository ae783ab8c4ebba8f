#include "optim/optimizer.h"

namespace reference {

std::unique_ptr<Optimizer> make_optimizer(const OptimizerContext& context) {
  switch (context.config.optimizer) {
    case OptimizerKind::kAdamw:
      return make_adamw(context);
    case OptimizerKind::kSgd:
      return make_sgd(context);
    case OptimizerKind::kMuon:
      return make_muon(context);
  }
  fail("there is no optimizer ", name_of(context.config.optimizer));
}

}  // namespace reference
