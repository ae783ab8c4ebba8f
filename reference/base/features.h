#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace reference {

// How often one rank really did each kind of work. Count where the work happens, never where an
// option is read: the harness compares these with what the case asked for.
class Features {
 public:
  using Counts = std::map<std::string, int64_t, std::less<>>;

  void count(std::string_view name) {
    auto found = counts_.find(name);
    if (found == counts_.end()) found = counts_.emplace(name, 0).first;
    ++found->second;
  }

  const Counts& counts() const { return counts_; }

 private:
  Counts counts_;
};

}  // namespace reference
