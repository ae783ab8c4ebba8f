// MODEL_ARGS of a Megatron-LM test, as words of a manifest.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/import/flag_rules.h"

namespace fp8check {

// A value with `${VARIABLE}`s as a template. Their output folders become ours.
std::string megatron_template(std::string_view value);

class MegatronArguments {
 public:
  // With `frozen`, ${CHECKPOINT_LOAD_PATH} holds a checkpoint that the test does not make itself.
  MegatronArguments(const Node& arguments, bool frozen);

  const std::vector<Flag>& flags() const { return flags_; }
  std::optional<int> integer(const std::string& flag) const;
  // Adds the flag if it is absent.
  void set(const std::string& flag, const std::string& value);
  // InputError where no flag tells.
  int last_step() const;
  // One YAML list item for each flag.
  std::string yaml(std::string_view indent) const;

 private:
  Location where_;
  std::vector<Flag> flags_;
};

}  // namespace fp8check
