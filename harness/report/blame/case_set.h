#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace fp8check {

// A set of indices below a fixed size. Sets that meet in an operation have the same size.
class CaseSet {
 public:
  CaseSet() = default;
  explicit CaseSet(size_t size) : words_((size + kBits - 1) / kBits) {}

  void insert(size_t index) { words_[index / kBits] |= uint64_t{1} << (index % kBits); }
  bool contains(size_t index) const { return (words_[index / kBits] >> (index % kBits) & 1U) != 0; }

  size_t count() const { return common(*this); }
  bool empty() const { return count() == 0; }
  size_t common(const CaseSet& other) const {
    size_t total = 0;
    for (size_t i = 0; i < words_.size(); ++i) total += std::popcount(words_[i] & other.words_[i]);
    return total;
  }

  CaseSet operator&(const CaseSet& other) const {
    return combined(other, [](uint64_t a, uint64_t b) { return a & b; });
  }
  CaseSet operator|(const CaseSet& other) const {
    return combined(other, [](uint64_t a, uint64_t b) { return a | b; });
  }
  CaseSet operator-(const CaseSet& other) const {
    return combined(other, [](uint64_t a, uint64_t b) { return a & ~b; });
  }
  bool operator==(const CaseSet& other) const = default;

  std::vector<size_t> indices() const {
    std::vector<size_t> result;
    for (size_t i = 0; i < words_.size(); ++i) {
      for (uint64_t word = words_[i]; word != 0; word &= word - 1) {
        result.push_back(i * kBits + std::countr_zero(word));
      }
    }
    return result;
  }

 private:
  static constexpr size_t kBits = 64;

  template <typename Operation>
  CaseSet combined(const CaseSet& other, Operation operation) const {
    CaseSet result = *this;
    for (size_t i = 0; i < words_.size(); ++i) {
      result.words_[i] = operation(words_[i], other.words_[i]);
    }
    return result;
  }

  std::vector<uint64_t> words_;
};

}  // namespace fp8check
