// What a recorded tensor is. Names and fields are parsed here, once; checks read the types.
#pragma once

#include <fmt/format.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "harness/record/fields.h"

namespace fp8check {

enum class TensorKind : uint8_t {
  kWeight,
  kGradient,
  kActivation,
  kOperand,  // of a GEMM, after its cast
  kBuffer,
  kState,  // of the optimizer
  kInput,
  kOther
};

enum class Pass : uint8_t { kForward, kBackward, kUpdate };

// The data flow of one step, from causes to effects.
enum class Stage : uint8_t {
  kBefore,
  kWeights,
  kCasts,
  kForward,
  kLoss,
  kBackward,
  kMetrics,
  kAfter
};

struct RoleTraits;

// A role that we know, or any other by its name.
class Role {
 public:
  // Each has a row in description.cpp.
  enum Id : uint8_t {
    kInitial,
    kInput,
    kAdamM,
    kAdamV,
    kMomentum,
    kMaster,
    kParam,
    kFp8,
    kFp8Columnwise,
    kActivation,
    kActivationFp8,
    kActivationFp8Columnwise,
    kGradient,
    kGradientFp8,
    kGradientFp8Columnwise,
    kInspected,  // what a trainer took statistics of, as each rank held it
    kInspectedFp8,
    kInspectedFp8Columnwise,
    kGrad,
    kUpdated,
    kBuffer,
    kAmax,  // of a quantizer's entries, which are reported like a tensor
    kOther
  };

  Role() = default;  // sorts first
  Role(Id id) : id_(id) {}
  static Role named(std::string_view name);

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees the 0 of the implicit comparison
  auto operator<=>(const Role&) const = default;
  std::string name() const;
  const RoleTraits& traits() const;

  bool is_cast() const;
  // Of a cast: kMaster for kFp8Columnwise.
  Role source() const;
  bool is_columnwise() const;
  // The reverse of source().
  Role cast(bool columnwise) const;

 private:
  Id id_ = kInitial;
  std::string other_;
};

// Whether a run and the one that it is compared with must both hold a tensor.
enum class Presence : uint8_t {
  kBoth,
  kIfTheirs,  // an option of ours may add it
  kEither,    // a layout or an option may decide
  kOwnRun,    // it is never compared with another run's
};

struct RoleTraits {
  Role::Id id;
  std::string_view name;
  TensorKind kind;
  Pass pass;
  Stage stage;
  Presence presence = Presence::kBoth;
  bool per_microbatch = false;    // its rows are tokens
  bool at_every_capture = false;  // what is sent at one captured step is sent at all
  Role::Id source = Role::kOther;
  bool columnwise = false;
};

struct Description {
  TensorKind kind = TensorKind::kOther;
  Pass pass = Pass::kUpdate;
  Stage stage = Stage::kAfter;
  std::string module;
  std::optional<double> order;  // in which modules ran in the forward pass
  bool per_microbatch = false;
  bool local = false;  // ranks may hold different values
};

// What the role and the name imply.
Description default_description(const std::string& name, const Role& role);
// With what a `tensor` line states.
Description stated_description(const Fields& line, const std::string& name, const Role& role);

}  // namespace fp8check

template <>
struct fmt::formatter<fp8check::Role> : fmt::formatter<std::string> {
  auto format(const fp8check::Role& role, format_context& context) const {
    return formatter<std::string>::format(role.name(), context);
  }
};
