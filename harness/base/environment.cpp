#include "harness/base/environment.h"

#include <unistd.h>

#include "harness/base/text.h"

namespace fp8check {

Environment Environment::of_this_process() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    if (const size_t equals = text.find('='); equals != std::string_view::npos) {
      environment.variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  environment.bin = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const Path shipped = environment.bin.parent_path() / "share" / "fp8check";
  environment.home =
      std::filesystem::weakly_canonical(environment.get("FP8CHECK_HOME").value_or(shipped));
  return environment;
}

std::optional<std::string> Environment::get(const std::string& name) const {
  const auto found = variables.find(name);
  if (found == variables.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

bool Environment::in_ci() const {
  const std::string value = lower(get("CI").value_or("false"));
  return value != "false" && value != "0";
}

}  // namespace fp8check
