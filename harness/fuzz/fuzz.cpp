// libFuzzer targets for the parsers that we wrote. An InputError is a right answer; a crash, a hang
// or any other exception is a finding. ci/fuzz sets the variables.
#include <cstdlib>
#include <map>
#include <numeric>

#include "harness/cases/expression.h"
#include "harness/checks/crash.h"
#include "harness/checks/golden_file.h"
#include "harness/checks/golden_update.h"
#include "harness/record/reader.h"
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

// The input replaces one rank's lines in a copy of the stored sample, and goes through every check.
void fuzz_record(std::string_view input) {
  const Path folder = fuzz_variable("FP8CHECK_FUZZ_FOLDER");
  write_file(folder / "rank-0.jsonl", input);
  RunSpec spec{.exact = true, .capture = {1, 2}, .phases = {{.ranks = 2}}};
  spec.recipe = {{{"scaling", "delayed"}},
                 {{"names", "tiled*"}, {"scaling", "block"}, {"tile", {2, 2}}}};
  if (input.size() % 2 == 0) spec.recipe.push_back({{"amax_over", "piece"}});
  const Trial trial = examine(spec, {.phases = {{.out = folder}}});
  const Relatives itself{&trial, &trial};
  if (const auto golden = golden_candidate(trial, itself, judge(trial, itself), {})) {
    golden_from_json(golden->content, {});
  }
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
  for_each_line(input, [](std::string_view line, int /*number*/) {
    parse_megatron_line(line);
    parse_torchtitan_line(line);
  });
  const Regex pattern(input.substr(0, input.find('\n')), {});
  for_each_line(input, [&](std::string_view line, int /*number*/) {
    parse_with_patterns({&pattern, 1}, line);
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

}  // namespace
}  // namespace fp8check

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace fp8check;
  static const auto target = std::map<std::string, void (*)(std::string_view)>{
      {"record", fuzz_record},
      {"safetensors", fuzz_safetensors},
      {"log", fuzz_log},
      {"tensorboard", fuzz_tensorboard},
      {"expression",
       fuzz_expression}}.at(fuzz_variable("FP8CHECK_FUZZ_TARGET"));
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
