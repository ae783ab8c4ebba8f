#pragma once

#include <cstdint>
#include <string_view>

namespace reference {

// Random numbers that are a function of seed, name and position, and of nothing else. Only
// integer arithmetic is used, so every layout, device and machine draws the same ones.
class Random {
 public:
  Random(int64_t seed, std::string_view name) : key_(mix(static_cast<uint64_t>(seed))) {
    for (const unsigned char letter : name) key_ = mix(key_ + letter);
  }

  uint64_t bits(int64_t position) const {
    return mix(key_ + static_cast<uint64_t>(position) * kGolden);
  }

  int64_t below(int64_t limit, int64_t position) const {
    return static_cast<int64_t>(bits(position) % static_cast<uint64_t>(limit));
  }

  // Nearly normal, with mean 0 and deviation 1: a sum of four 16-bit uniform numbers.
  double normal(int64_t position) const {
    const uint64_t word = bits(position);
    const uint64_t sum =
        (word & 0xFFFF) + ((word >> 16) & 0xFFFF) + ((word >> 32) & 0xFFFF) + (word >> 48);
    return (static_cast<double>(sum) - 131070.0) / 37837.2;
  }

 private:
  static constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;

  // SplitMix64's output function.
  static uint64_t mix(uint64_t word) {
    word += kGolden;
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9;
    word = (word ^ (word >> 27)) * 0x94D049BB133111EB;
    return word ^ (word >> 31);
  }

  uint64_t key_;
};

}  // namespace reference
