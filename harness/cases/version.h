// Python package versions and ranges, by PEP 440.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/error.h"

namespace fp8check {

struct Version {
  int64_t epoch = 0;
  std::vector<int64_t> release;
  std::optional<std::array<int64_t, 2>> pre;  // (0 for a, 1 for b, 2 for rc; its number)
  std::optional<int64_t> post;
  std::optional<int64_t> dev;
  std::string local;

  static std::optional<Version> parse(std::string_view text);
};

// Ignores the local part.
std::strong_ordering compare_versions(const Version& a, const Version& b);

class VersionRange {
 public:
  // ">=0.15,<0.21"; empty or "*" for any version.
  static VersionRange parse(const std::string& text, const Location& where);

  // An installed pre-release counts, as it does for pip.
  bool contains(std::string_view installed) const;
  const std::string& text() const { return text_; }

 private:
  struct Clause {
    std::string relation;
    std::string written;
    Version version;
    bool wildcard = false;

    bool admits(const Version& candidate) const;
  };

  std::vector<Clause> clauses_;
  std::string text_;
};

}  // namespace fp8check
