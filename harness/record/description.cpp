#include "harness/record/description.h"

#include <array>
#include <cmath>

namespace fp8check {
namespace {

constexpr RoleTraits operand_role(Role::Id id, std::string_view name, const RoleTraits& source,
                                  bool columnwise) {
  RoleTraits traits = source;
  traits.id = id;
  traits.name = name;
  traits.kind = TensorKind::kOperand;
  traits.source = source.id;
  traits.columnwise = columnwise;
  if (source.stage == Stage::kWeights) {
    traits.stage = Stage::kCasts;
    traits.pass = columnwise ? Pass::kBackward : Pass::kForward;
  }
  return traits;
}

constexpr RoleTraits state_role(Role::Id id, std::string_view name) {
  return {id, name, TensorKind::kState, Pass::kUpdate, Stage::kBefore};
}

// clang-format off
constexpr RoleTraits kMasterRole{Role::kMaster, "master", TensorKind::kWeight, Pass::kForward,
                                 Stage::kWeights, Presence::kBoth, false, true};
constexpr RoleTraits kActivationRole{Role::kActivation, "activation", TensorKind::kActivation,
                                     Pass::kForward, Stage::kForward, Presence::kEither, true};
constexpr RoleTraits kGradientRole{Role::kGradient, "gradient", TensorKind::kGradient,
                                   Pass::kBackward, Stage::kBackward, Presence::kEither, true};
constexpr RoleTraits kInspectedRole{Role::kInspected, "inspected", TensorKind::kOther,
                                    Pass::kBackward, Stage::kBackward, Presence::kOwnRun, true};

constexpr std::array<RoleTraits, Role::kOther + 1> kRoles{{
    {Role::kInitial, "initial", TensorKind::kWeight, Pass::kForward, Stage::kBefore, Presence::kOwnRun},
    {Role::kInput, "input", TensorKind::kInput, Pass::kForward, Stage::kBefore, Presence::kEither, true},
    state_role(Role::kAdamM, "adam_m"),
    state_role(Role::kAdamV, "adam_v"),
    state_role(Role::kMomentum, "momentum"),
    kMasterRole,
    {Role::kParam, "param", TensorKind::kWeight, Pass::kForward, Stage::kCasts, Presence::kEither},
    operand_role(Role::kFp8, "fp8", kMasterRole, false),
    operand_role(Role::kFp8Columnwise, "fp8_columnwise", kMasterRole, true),
    kActivationRole,
    operand_role(Role::kActivationFp8, "activation_fp8", kActivationRole, false),
    operand_role(Role::kActivationFp8Columnwise, "activation_fp8_columnwise", kActivationRole, true),
    kGradientRole,
    operand_role(Role::kGradientFp8, "gradient_fp8", kGradientRole, false),
    operand_role(Role::kGradientFp8Columnwise, "gradient_fp8_columnwise", kGradientRole, true),
    kInspectedRole,
    operand_role(Role::kInspectedFp8, "inspected_fp8", kInspectedRole, false),
    operand_role(Role::kInspectedFp8Columnwise, "inspected_fp8_columnwise", kInspectedRole, true),
    {Role::kGrad, "grad", TensorKind::kGradient, Pass::kBackward, Stage::kBackward, Presence::kBoth, false, true},
    {Role::kUpdated, "updated", TensorKind::kWeight, Pass::kUpdate, Stage::kAfter},
    {Role::kBuffer, "buffer", TensorKind::kBuffer, Pass::kUpdate, Stage::kAfter, Presence::kIfTheirs},
    {Role::kAmax, "amax", TensorKind::kOperand, Pass::kForward, Stage::kCasts},
    {Role::kOther, "", TensorKind::kOther, Pass::kUpdate, Stage::kAfter},
}};
// clang-format on

static_assert(std::all_of(kRoles.begin(), kRoles.end(),
                          [](const RoleTraits& row) { return &kRoles[row.id] == &row; }),
              "the rows are in the order of Role::Id");

// The enumerator at the place of the field's word among `words`.
template <typename Enum>
Enum enum_field(const Fields& line, const char* field, const Strings& words) {
  return static_cast<Enum>(std::find(words.begin(), words.end(), line.choice(field, words)) -
                           words.begin());
}

Stage stage_of_pass(Pass pass) {
  return pass == Pass::kForward    ? Stage::kForward
         : pass == Pass::kBackward ? Stage::kBackward
                                   : Stage::kAfter;
}

// The known role that a tensor of an unknown role is most like.
Role::Id model_of(TensorKind kind) {
  constexpr std::array kModels{Role::kMaster, Role::kGrad,  Role::kActivation, Role::kFp8,
                               Role::kBuffer, Role::kAdamM, Role::kInput,      Role::kOther};
  return kModels[static_cast<size_t>(kind)];
}

}  // namespace

Role Role::named(std::string_view name) {
  for (const RoleTraits& row : kRoles) {
    if (row.name == name) return row.id;
  }
  Role role(kOther);
  role.other_ = name;
  return role;
}

std::string Role::name() const {
  return id_ == kOther ? other_ : std::string(traits().name);
}

const RoleTraits& Role::traits() const {
  return kRoles[id_];
}

bool Role::is_cast() const {
  return source() != kOther;
}

// `X_fp8` and `X_fp8_columnwise` are casts of X, also where we do not know X.
Role Role::source() const {
  if (id_ != kOther) return traits().source;
  for (const std::string_view suffix : {"_fp8", "_fp8_columnwise"}) {
    if (other_.ends_with(suffix)) return named(other_.substr(0, other_.size() - suffix.size()));
  }
  return kOther;
}

bool Role::is_columnwise() const {
  return traits().columnwise || other_.ends_with("_fp8_columnwise");
}

Role Role::cast(bool columnwise) const {
  for (const RoleTraits& row : kRoles) {
    if (id_ != kOther && row.source == id_ && row.columnwise == columnwise) return row.id;
  }
  return named(name() + (columnwise ? "_fp8_columnwise" : "_fp8"));
}

Description default_description(const std::string& name, const Role& role) {
  // A `scales` line has no role: its names say which operand of a module each quantizer casts.
  Role model = role;
  // An expert's number may follow.
  const std::string stem =
      role == Role::kAmax ? name.substr(0, name.find_last_not_of(".0123456789") + 1) : name;
  if (role == Role::kAmax && stem.ends_with("input")) model = Role::kActivationFp8;
  if (role == Role::kAmax && stem.ends_with("grad_output")) model = Role::kGradientFp8;
  const RoleTraits& traits = model.traits();
  return {.kind = traits.kind,
          .pass = traits.pass,
          .stage = traits.stage,
          .module = stem.substr(0, stem.rfind('.')),
          .per_microbatch = traits.per_microbatch};
}

Description stated_description(const Fields& line, const std::string& name, const Role& role) {
  Description description = default_description(name, role);
  const bool is_known = role.traits().id != Role::kOther;
  if (line.has("kind")) {
    const auto kind = enum_field<TensorKind>(
        line, "kind", {"weight", "gradient", "activation", "operand", "buffer", "state", "input"});
    if (!is_known) description = default_description(name, model_of(kind));
    description.kind = kind;
  }
  if (line.has("rows")) description.per_microbatch = true;
  if (line.has("pass")) {
    description.pass = enum_field<Pass>(line, "pass", {"forward", "backward", "update"});
    if (!is_known && description.stage >= Stage::kCasts) {
      description.stage = stage_of_pass(description.pass);
    }
  }
  description.module = line.text("module", description.module);
  if (line.has("order") && std::isfinite(line.number("order"))) {
    description.order = line.number("order");
  }
  description.local = line.has("local") && line.is_on("local");
  if (description.local && description.kind != TensorKind::kBuffer) {
    line.refuse(fmt::format("only a buffer can be `local`, and this is `{}`", role),
                "give each rank's piece its own `offset`");
  }
  return description;
}

}  // namespace fp8check
