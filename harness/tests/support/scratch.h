#pragma once

#include <functional>
#include <string>

#include "harness/base/files.h"

namespace fp8check {

// A temporary folder that is removed with the object.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  const Path& path() const { return path_; }
  Path write(const Path& relative, std::string_view content) const;

 private:
  Path path_;
};

// The text of the InputError that `action` throws, or "no error".
std::string refusal(const std::function<void()>& action);

}  // namespace fp8check
