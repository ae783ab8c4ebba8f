// The types of options, beside numbers and the enums that options.h declares.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace reference {

// An enum's value as a case file spells it.
template <typename Enum>
const char* name_of(Enum value) {
  return spellings(value).at(static_cast<size_t>(value));
}

// A set of an enum's values: off, on for all, or their names joined by +.
template <typename Enum>
class Flags {
 public:
  static Flags all() {
    Flags flags;
    flags.bits_ = (1U << spellings(Enum{}).size()) - 1;
    return flags;
  }

  void add(Enum flag) { bits_ |= bit_of(flag); }
  bool has(Enum flag) const { return (bits_ & bit_of(flag)) != 0; }
  bool operator==(const Flags&) const = default;

 private:
  static uint32_t bit_of(Enum flag) { return 1U << static_cast<uint32_t>(flag); }

  uint32_t bits_ = 0;
};

// Some linear layers: off, on for all, or names joined by +.
class LayerNames {
 public:
  explicit LayerNames(std::string text);

  // Whether one of the names is a run of the dotted parts of `module`: "layers.1" and "fc1" both
  // match "layers.1.fc1", and "layers.1" does not match "layers.10.fc1".
  bool matches(const std::string& module) const;

  const std::string& text() const { return text_; }
  const std::vector<std::string>& names() const { return names_; }  // none for on and off
  bool operator==(const LayerNames&) const = default;

 private:
  std::string text_;
  std::vector<std::string> names_;
};

struct Limits {
  std::optional<int64_t> min;
  std::optional<int64_t> max;
  bool one_name = false;  // of layers: the manifest's recipe rules can select only one
};

}  // namespace reference
