// The checks. A new one is a file that defines check_NAME, and a row here.
#include <array>

#include "harness/checks/check.h"

// Declares the function where it is used, so that a row is all that a check needs.
#define FP8CHECK_CHECK(name) \
#name, [](const CheckInput& input) {    \
    extern CheckFunction check_##name;    \
    return check_##name(input);           \
  }

namespace fp8check {

// Those that compare come last.
constexpr std::array kChecks{
    CheckRow{FP8CHECK_CHECK(completed), {.judges_ending = true}},
    CheckRow{FP8CHECK_CHECK(features), {}},
    CheckRow{FP8CHECK_CHECK(replicas), {.judges_numbers = true, .needs_tensors = true}},
    CheckRow{FP8CHECK_CHECK(quantization), {.judges_numbers = true, .needs_tensors = true}},
    CheckRow{FP8CHECK_CHECK(gemm), {.judges_numbers = true, .needs_tensors = true}},
    CheckRow{FP8CHECK_CHECK(update), {.judges_numbers = true}},
    CheckRow{FP8CHECK_CHECK(baseline), {.reference = Reference::kBaseline, .judges_numbers = true}},
    CheckRow{FP8CHECK_CHECK(twin), {.reference = Reference::kTwin, .judges_numbers = true}},
    CheckRow{FP8CHECK_CHECK(reference), {.reference = Reference::kCore, .judges_numbers = true}},
    CheckRow{FP8CHECK_CHECK(golden), {.reference = Reference::kGolden}},
    // Only under --repeat, by check_repeats().
    CheckRow{"repeat", nullptr, {.reference = Reference::kRepeat, .judges_numbers = true}},
};

std::span<const CheckRow> check_table() {
  return kChecks;
}

Strings check_names() {
  Strings names;
  for (const CheckRow& check : kChecks) names.emplace_back(check.name);
  return names;
}

CheckTraits traits_of(std::string_view check) {
  for (const CheckRow& row : kChecks) {
    if (row.name == check) return row.traits;
  }
  return {};
}

std::string check_against(Reference reference) {
  for (const CheckRow& row : kChecks) {
    if (row.traits.reference == reference) return row.name;
  }
  throw std::logic_error("no check has this reference");
}

}  // namespace fp8check
