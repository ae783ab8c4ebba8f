// How much noise the options that tell two `native` runs apart can cause at the first step.
#pragma once

#include <cstdint>
#include <string>

namespace fp8check {

struct FinishedRun;
struct Record;
struct RunSpec;

struct Closeness {
  enum class Kind : uint8_t {
    kSameOperands,  // every GEMM gets the same operands, so only the order of sums differs
    kSameForward,   // no cast follows, so the backward pass adds only the rounding of its type
    kOtherOperands,
  };

  Kind kind = Kind::kOtherOperands;
  std::string why;  // for the first two: "these options change no operand"
  bool has_casts = false;
  bool may_reroute = false;  // rounding can send a token to another expert
  bool took_routes = false;  // at the first step the baseline took over the case's routes
  bool sums_in_16_bits = false;
  // Under delayed scaling the first gradients are cast with a scale of 1, and small ones are lost.
  // Set where the two runs lose different shares.
  bool underflows_apart = false;
};

Closeness closeness_of(const RunSpec& spec, const Record& record, const FinishedRun& baseline);
// Where nothing is known of the other side.
Closeness closeness_of(const Record& record);

// A tensor's name less its numbers, which all layers' tensors of one kind share.
std::string kind_of(const std::string& name);
bool is_routed_expert(const std::string& name);

}  // namespace fp8check
