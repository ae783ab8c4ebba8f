#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace reference {

// The value of a key such as `overlap`: "off", "on" (everything), or words joined by '+'.
class Selection {
 public:
  Selection() = default;
  explicit Selection(const std::string& text);

  bool has(std::string_view word) const;

  // Whether some word is a run of the dotted parts of `name`: "layers.1" and "fc1" both match
  // "layers.1.fc1", and "layers.1" does not match "layers.10.fc1".
  bool matches(const std::string& name) const;

  // Throws unless every word is one of `allowed`.
  void expect_only(std::string_view key, std::initializer_list<std::string_view> allowed) const;

  // Throws unless every word matches one of `names`.
  void expect_matches(std::string_view key, const std::vector<std::string>& names) const;

  const std::string& text() const { return text_; }

 private:
  std::string text_ = "off";
  std::vector<std::string> words_;
};

}  // namespace reference
