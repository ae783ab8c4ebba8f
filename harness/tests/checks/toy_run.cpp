#include "harness/tests/checks/toy_run.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/record/formats.h"

#include "harness/tests/support/replay.h"

namespace fp8check {
namespace {

constexpr int64_t kToyRows = 4;
constexpr int64_t kToyColumns = 8;

std::vector<double> toy_values(int64_t count, int seed, double shift) {
  std::vector<double> values;
  for (int64_t i = 0; i < count; ++i) {
    values.push_back(static_cast<double>((i * 37 + seed * int64_t{11}) % 101 - 50) / 97 *
                     (1 + shift));
  }
  return values;
}

bool has_fields(const TestLine& line, const Json& fields) {
  Json merged = line.json;
  merged.update(fields);
  return merged == line.json;
}

Json tensor_line(int step, const std::string& name, const std::string& role, const Json& shape) {
  return {{"type", "tensor"}, {"step", step}, {"name", name}, {"role", role}, {"shape", shape}};
}

void add_weight(ToyRun& run, int rank, int step, const std::string& name, double shift) {
  const int64_t rows = kToyRows / run.spec.ranks;
  const int seed = step + static_cast<int>(name.size()) * 5;
  const std::vector<double> master = toy_values(kToyRows * kToyColumns, seed, shift);
  const auto add = [&](const std::string& role, const std::map<std::string, TestArray>& arrays) {
    Json line = tensor_line(step, name, role, {kToyRows, kToyColumns});
    line["offset"] = {rank * rows, 0};
    if (role == "fp8") line.update({{"scale", "scale"}, {"scale_inv", "scale_inv"}});
    run.lines.push_back({rank, line, arrays});
  };
  const auto shard = [&]<typename Element>(const char* dtype, const std::vector<Element>& whole) {
    const auto first = whole.begin() + rank * rows * kToyColumns;
    return test_array<Element>(dtype, {rows, kToyColumns}, {first, first + rows * kToyColumns});
  };
  float amax = 0;
  for (const double value : master) amax = std::max(amax, std::abs(static_cast<float>(value)));
  const float scale = 448 / amax;
  std::vector<uint8_t> codes(master.size());
  for (size_t i = 0; i < codes.size(); ++i)
    codes[i] = encode_fp8(static_cast<float>(master[i]) * scale, Dtype::kE4M3);
  add("master", {{"data", shard("F64", master)}});
  add("grad", {{"data", shard("F64", toy_values(kToyRows * kToyColumns, seed + 1, shift))}});
  add("fp8", {{"data", shard("F8_E4M3", codes)},
              {"scale", test_array<float>("F32", {}, {scale})},
              {"scale_inv", test_array<float>("F32", {}, {1 / scale})}});
  run.lines.push_back(
      {rank,
       {{"type", "scales"}, {"step", step}, {"quantizers", {{name, {"E4M3", amax, scale}}}}}});
}

}  // namespace

ToyRun::ToyRun(int ranks, bool exact, double shift) {
  spec = {.id = fmt::format("toy/tp={}", ranks),
          .trainer = "toy",
          .config = {{"tp", ranks}},
          .device = "cpu",
          .transport = "threads",
          .ranks = ranks,
          .exact = exact,
          .capture = {1, 2, 3},
          .phases = {{.name = "train", .ranks = ranks, .last_step = 3}}};
  recipe = {{{"scaling", "current"}, {"format", "E4M3"}},
            {{"names", "layers.*"}, {"require", {"fp8", "scales"}}}};
  spec.golden_key = spec.config;
  outcome.hardware = "Toy CPU";
  PhaseOutcome& phase = outcome.phases.emplace_back();
  phase.out = scratch->path() / "out";
  for (int rank = 0; rank < ranks; ++rank) {
    phase.processes.push_back(
        {.rank = rank, .log = scratch->write(fmt::format("{}.log", rank), "")});
    lines.push_back(
        {rank, {{"type", "start"}, {"version", 1}, {"environment", {{"torch", "2.11"}}}}});
    for (int step = 1; step <= 3; ++step) {
      for (const char* name : {kFirstWeight, kSecondWeight})
        add_weight(*this, rank, step, name, shift);
      for (const char* role : {"master", "grad"}) {
        lines.push_back(
            {rank,
             tensor_line(step, kNormWeight, role, {kToyColumns}),
             {{"data", test_array("F64", {kToyColumns}, toy_values(kToyColumns, step, shift))}}});
      }
      const Json metrics{{"loss", (6.0 - step) * (1 + shift)}, {"grad_norm", 2 * (1 + shift)}};
      lines.push_back({rank, {{"type", "step"}, {"step", step}, {"metrics", metrics}}});
    }
    lines.push_back({rank, {{"type", "end"}, {"features", {{"fp8", 6}}}}});
  }
}

TestLine& ToyRun::line(int rank, const Json& fields) {
  for (TestLine& candidate : lines) {
    if (candidate.rank == rank && has_fields(candidate, fields)) return candidate;
  }
  throw std::logic_error("no line has " + dump_json(fields));
}

TestLine& ToyRun::tensor(int rank, int step, const std::string& name, const std::string& role) {
  return line(rank, {{"step", step}, {"name", name}, {"role", role}});
}

void ToyRun::drop(const Json& fields, int rank) {
  std::erase_if(lines, [&](const TestLine& candidate) {
    return (rank < 0 || candidate.rank == rank) && has_fields(candidate, fields);
  });
}

void ToyRun::add(int rank, const Json& json, std::map<std::string, TestArray> arrays) {
  lines.push_back({rank, json, std::move(arrays)});
}

void ToyRun::log(int rank, const std::string& text) const {
  scratch->write(fmt::format("{}.log", rank), text);
}

FinishedRun ToyRun::examined() const {
  std::filesystem::remove_all(outcome.phases[0].out);
  write_test_record(outcome.phases[0].out, lines);
  RunSpec resolved = spec;
  resolved.recipe = parse_recipe(parse_yaml(dump_json(recipe), "recipe"));
  resolved.optimizer = parse_optimizer(parse_yaml(dump_json(optimizer), "optimizer"));
  resolved.tolerance = parse_tolerances(parse_yaml(dump_json(tolerance), "tolerance"));
  validate_expectations(resolved);
  RunOutcome watched = outcome;
  for (PhaseOutcome& phase : watched.phases) replay(resolved, phase);
  return examine(resolved, watched);
}

CheckResult ToyRun::check(const std::string& name, const ReferenceRuns& references) const {
  return result_of(judge(examined(), references), name);
}

void scale_values(TestLine& line, double factor) {
  for (size_t i = 0; i < line.arrays.at("data").bytes.size() / sizeof(double); ++i) {
    edit<double>(line, i, [&](double value) { return value * factor; });
  }
}

CheckResult result_of(const Verdict& verdict, const std::string& check) {
  for (const CheckResult& result : verdict.checks) {
    if (result.check == check) return result;
  }
  throw std::logic_error("no check " + check);
}

std::string told(const CheckResult& result) {
  if (result.status != Status::kFail) return result.status == Status::kPass ? "pass" : "n/a";
  const Failure& first = result.failures.at(0);
  Strings place;
  if (first.step) place.push_back(fmt::format("step {}", *first.step));
  if (!first.tensor.empty()) place.push_back(first.tensor);
  if (first.rank) place.push_back(fmt::format("rank {}", *first.rank));
  return join(place, ", ") + ": " + first.message;
}

}  // namespace fp8check
