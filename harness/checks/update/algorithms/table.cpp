// A new algorithm is a file that defines NAME_rule, and a row here.
#include "harness/checks/update/algorithm.h"

// Declares the function where it is used, so that a row is all that an algorithm needs.
#define FP8CHECK_ALGORITHM(name) \
#name, [](const OptimizerSettings& settings) { \
    extern RuleMaker name##_rule;                \
    return name##_rule(settings);                \
  }

namespace fp8check {

constexpr std::array kAlgorithms{
    Algorithm{FP8CHECK_ALGORITHM(adamw), "AdamW"},
    Algorithm{FP8CHECK_ALGORITHM(adam), "Adam"},
    Algorithm{FP8CHECK_ALGORITHM(sgd), "SGD"},
    Algorithm{FP8CHECK_ALGORITHM(muon), "Muon", "adamw"},
};

const Algorithm* algorithm_named(std::string_view name) {
  for (const Algorithm& algorithm : kAlgorithms) {
    if (algorithm.name == name) return &algorithm;
  }
  return nullptr;
}

}  // namespace fp8check
