#include "harness/tests/support/scratch.h"

#include <cstdlib>

#include "harness/base/error.h"

namespace fp8check {

Scratch::Scratch() {
  std::string pattern = (std::filesystem::temp_directory_path() / "fp8check-test-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) throw_errno("create", pattern);
  path_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path Scratch::write(const Path& relative, std::string_view content) const {
  write_file(path_ / relative, content);
  return path_ / relative;
}

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace fp8check
