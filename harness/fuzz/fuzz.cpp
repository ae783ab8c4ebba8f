// libFuzzer targets for the parsers that we wrote. An InputError is a right answer; a crash, a hang
// or any other exception is a finding. ci/fuzz sets the variables.
#include <array>
#include <cstdlib>
#include <numeric>

#include "harness/cases/expression.h"
#include "harness/checks/completed/crash.h"
#include "harness/fuzz/line_mutator.h"
#include "harness/fuzz/record_target.h"
#include "harness/record/exports.h"
#include "harness/record/safetensors.h"
#include "harness/record/tensorboard.h"
#include "harness/tests/support/record_files.h"

namespace fp8check {
namespace {

std::string fuzz_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error(std::string(name) + " is not set: use ci/fuzz");
  return value;
}

const Path& fuzz_folder() {
  static const Path folder = fuzz_variable("FP8CHECK_FUZZ_FOLDER");
  return folder;
}

void fuzz_safetensors(std::string_view input) {
  for (const auto& [key, array] : parse_safetensors(input, {})) {
    const volatile auto sum =
        std::accumulate(array.data, array.data + array.count * width_of(array.dtype), 0U);
    std::ignore = sum;
  }
}

// The first line is also tried as a user's pattern.
void fuzz_log(std::string_view input) {
  find_crash(input);
  for (const LogFormat& format : log_formats()) read_log(input, "log", format.parse);
  if (MetricLog log; is_metric_table(input)) read_metric_table(input, 0, "log", log);
  const Regex pattern(input.substr(0, input.find('\n')), {});
  read_log(input, "log", [&](std::string_view line) {
    return parse_with_patterns({&pattern, 1}, line);
  });
}

// Random bytes would never get past the checksums, so the input is first given right ones.
void fuzz_tensorboard(std::string_view input) {
  Metrics metrics;
  parse_events(as_tfrecord(std::string(input)) + std::string(input), {}, metrics);
}

void fuzz_expression(std::string_view input) {
  const Config config{{"tp", 2},    {"big", INT64_MAX}, {"least", INT64_MIN},   {"lr", 1e-3},
                      {"sp", true}, {"fp8", "delayed"}, {"overlap", "grad+tp"}, {"list", {1, 2}}};
  const Expression expression = Expression::parse(std::string(input), {});
  expression.names();
  expression.holds({.config = config, .lenient = true});
  expression.integer({config});
}

struct FuzzTarget {
  std::string_view name;
  void (*run)(std::string_view input);
  bool reads_json_lines = false;
};

constexpr std::array kFuzzTargets{
    FuzzTarget{"record", [](std::string_view input) { fuzz_record(input, fuzz_folder()); }, true},
    FuzzTarget{"safetensors", fuzz_safetensors},
    FuzzTarget{"log", fuzz_log},
    FuzzTarget{"tensorboard", fuzz_tensorboard},
    FuzzTarget{"expression", fuzz_expression},
};

const FuzzTarget& chosen_target() {
  static const std::string name = fuzz_variable("FP8CHECK_FUZZ_TARGET");
  for (const FuzzTarget& target : kFuzzTargets) {
    if (target.name == name) return target;
  }
  throw std::runtime_error("there is no target " + name);
}

}  // namespace
}  // namespace fp8check

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  const bool by_bytes = !fp8check::chosen_target().reads_json_lines || seed % 8 == 0;
  if (by_bytes) return LLVMFuzzerMutate(data, size, room);
  const std::string text = fp8check::mutate_lines({data, data + size}, seed);
  return std::copy_n(text.begin(), std::min(text.size(), room), data) - data;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    fp8check::chosen_target().run({reinterpret_cast<const char*>(data), size});
  } catch (const fp8check::InputError&) {
    return 0;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
