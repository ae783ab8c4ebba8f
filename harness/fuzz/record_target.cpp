#include "harness/fuzz/record_target.h"

#include <fmt/format.h>

#include <cstdlib>

#include "harness/checks/golden/golden_file.h"
#include "harness/checks/golden/golden_update.h"
#include "harness/tests/support/record_files.h"

namespace fp8check {
namespace {

constexpr size_t kMostLaunches = 4;

using RankTexts = Strings;
using PhaseTexts = std::vector<RankTexts>;

// Few arrays, since the header is parsed for each input. `q` is `w` times `s`, which is 448 / 4.
// `i` and `j` are `rows`, and `u` is an update of the first two elements of `w` that moves nothing.
std::string fixed_arrays() {
  const std::vector<float> weights{1, -2, 0.5, 4, 0, 1, 2, -4};
  return safetensors_bytes(
      {{"w", test_array("F32", {2, 4}, weights)},
       {"h", test_array<double>("F64", {1, 4}, {1, -2, 0.5, 4})},
       {"n", test_array<uint16_t>("BF16", {2, 4}, {0x7FC0, 0x7F80, 0, 0x8000, 1, 0x7F7F, 2, 3})},
       {"q", test_array<uint8_t>("F8_E4M3", {2, 4}, {0x6E, 0xF6, 0x66, 0x7E, 0, 0x6E, 0x76, 0xFE})},
       {"s", test_array<float>("F32", {}, {112})},
       {"r", test_array<float>("F32", {2}, {112, 112})},
       {"i", test_array<int64_t>("I64", {2, 2}, {0, 0, 0, 1})},
       {"j", test_array<int64_t>("I64", {2, 2}, {0, 1, -1, 0})},
       {"u",
        test_array<double>("F64", {2, 8}, {0, 0, 1, 1, 1, 1, 0, 0, 0, 1, -2, -2, -2, -2, 0, 0})},
       {"e", test_array<uint8_t>("U8", {0}, {})}});
}

// The case's phases, then the baseline's if there is one.
std::vector<PhaseTexts> runs_in(std::string_view lines) {
  std::vector<PhaseTexts> runs{{{""}}};
  size_t launches = 1;
  for_each_line(lines, [&](std::string_view line, int /*number*/) {
    if (!line.starts_with('#') || ++launches > kMostLaunches) {
      runs.back().back().back().append(line) += '\n';
    } else if (line == "#baseline") {
      runs.push_back({{""}});
    } else if (line == "#phase") {
      runs.back().push_back({""});
    } else {
      runs.back().back().emplace_back();
    }
  });
  return runs;
}

RunSpec spec_in(std::string_view line) {
  const Json json = parse_json(line, {});
  const Location nowhere;
  const Fields fields(json, "the first line", nowhere, "");
  RunSpec spec{
      .trainer = "fuzz", .device = "cpu", .exact = !fields.has("native"), .capture = {1, 2}};
  const auto yaml = [&](const char* field) {
    return parse_yaml(dump_json(json.value(field, Json())), field);
  };
  spec.recipe = parse_recipe(yaml("recipe"));
  spec.optimizer = parse_optimizer(yaml("optimizer"));
  spec.tolerance = parse_tolerances(yaml("tolerance"));
  for (const std::string& name : fields.texts("features")) spec.features.push_back({name});
  for (const std::string& name : fields.texts("checks")) spec.required_checks.insert(name);
  validate_expectations(spec);
  return spec;
}

FinishedRun run_of(RunSpec spec, const PhaseTexts& phases, const Path& folder) {
  static const std::string arrays = fixed_arrays();
  RunOutcome outcome;
  for (const RankTexts& ranks : phases) {
    const Path out = folder / std::to_string(spec.phases.size());
    if (!std::filesystem::exists(out)) write_file(out / "t", arrays);
    for (size_t rank = 0; rank < kMostLaunches; ++rank) {
      const Path path = out / fmt::format("rank-{}.jsonl", rank);
      if (rank < ranks.size()) {
        write_file(path, ranks[rank]);
      } else if (!std::filesystem::remove(path)) {
        break;
      }
    }
    // A later phase repeats step 2.
    spec.phases.push_back(
        {.ranks = static_cast<int>(ranks.size()), .first_step = spec.phases.empty() ? 1 : 2});
    outcome.phases.push_back({.out = out});
  }
  return examine(std::move(spec), std::move(outcome));
}

void print_verdict(const Verdict& verdict) {
  for (const CheckResult& result : verdict.checks) {
    const char* status = result.status == Status::kPass ? "pass" : "n/a";
    fmt::print("{}: {}\n", result.check,
               result.failures.empty() ? status : result.failures[0].message);
  }
}

}  // namespace

void fuzz_record(std::string_view input, const Path& folder) {
  const size_t first_line = std::min(input.find('\n'), input.size());
  const RunSpec spec = spec_in(input.substr(0, first_line));
  const std::vector<PhaseTexts> runs = runs_in(input.substr(first_line));
  FinishedRun finished = run_of(spec, runs[0], folder / "case");
  std::optional<FinishedRun> baseline;
  std::shared_ptr<const NoiseBand> band;
  ReferenceRuns references;
  if (runs.size() > 1) {
    baseline = run_of(spec, runs[1], folder / "baseline");
    const bool sound = baseline->own.passed() && finished.own.passed();
    if (sound && needs_noise_band(spec)) band = measure_noise(*baseline, {&finished});
    references = {&*baseline, &*baseline, band.get()};
    if (const auto golden = golden_candidate(*baseline, {.band = band.get()}, baseline->own, {})) {
      finished.spec.golden_folder = folder / "golden";
      write_file(folder / "golden" / golden->path, dump_json(golden->content));
    }
  }
  const Verdict verdict = judge(finished, references);
  if (std::getenv("FP8CHECK_FUZZ_VERDICTS") != nullptr) print_verdict(verdict);
}

}  // namespace fp8check
