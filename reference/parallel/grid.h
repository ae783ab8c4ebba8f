#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace reference {

// Megatron's order, fastest first. Context and expert parallelism have their place, with size 1.
enum class Axis { kTensor, kContext, kExpert, kData, kPipeline };

// All ranks as a grid, seen from one of them. Every group is derived from it.
class RankGrid {
 public:
  using Sizes = std::array<int64_t, 5>;  // by Axis

  RankGrid(const Sizes& sizes, int rank) : sizes_(sizes), rank_(rank) {}

  int64_t index(Axis axis) const { return index_of(rank_, axis); }

  // The ranks that differ from this one only along `axes`, in increasing order.
  std::vector<int> ranks_along(std::initializer_list<Axis> axes) const;

 private:
  int64_t index_of(int rank, Axis axis) const;

  Sizes sizes_;
  int rank_;
};

}  // namespace reference
