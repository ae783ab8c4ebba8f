#pragma once

#include <string>
#include <string_view>

#include "harness/base/environment.h"

namespace fp8check {

// Whether a variable's name suggests a credential, such as HF_TOKEN or WANDB_API_KEY.
bool names_a_secret(std::string_view name);

// The values of such variables, to keep them out of everything that a run stores.
class Secrets {
 public:
  explicit Secrets(const Environment& environment);

  // With "$NAME" in place of each value.
  std::string scrub(std::string text) const;
  void scrub_file(const Path& path) const;

 private:
  Variables values_;
};

}  // namespace fp8check
