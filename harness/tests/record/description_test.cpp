#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>

#include "harness/record/record.h"
#include "harness/tests/support/record_files.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Each of these lines may name the same arrays.
Record record_of_lines(const std::vector<Json>& changes, const Json& base) {
  const Scratch scratch;
  std::vector<TestLine> lines{{0, {{"type", "start"}, {"version", 1}}}};
  for (const Json& change : changes) {
    Json line = base;
    line.update(change);
    lines.push_back({0,
                     line,
                     {{"data", test_array<float>("F32", {2, 2}, {1, 2, 3, 4})},
                      {"i64", test_array<int64_t>("I64", {2, 2}, {7, 0, 7, -9})},
                      {"i32", test_array<int32_t>("I32", {2, 2}, {1, 2, 3, -8})},
                      {"mask", test_array<uint8_t>("BOOL", {2, 2}, {1, 0, 0, 1})},
                      {"table", test_array<double>("F64", {1, 4}, {1, 5, 0.5, 0.25})}}});
  }
  write_test_record(scratch.path(), lines);
  return read_record(scratch.path());
}

Record record_of_tensors(const std::vector<Json>& changes) {
  return record_of_lines(changes, {{"type", "tensor"},
                                   {"step", 1},
                                   {"name", "fc.weight"},
                                   {"role", "master"},
                                   {"shape", {2, 2}}});
}

Record record_of_update(const Json& changes) {
  return record_of_lines(
      {changes}, {{"type", "update"},
                  {"step", 1},
                  {"key", "table"},
                  {"columns", {"name", "index", "master", "updated"}},
                  {"groups",
                   {{{"algorithm", "frozen"}, {"names", {"a"}}},
                    {{"algorithm", "SGD"}, {"lr", 0.5}, {"nesterov", true}, {"names", {"b"}}}}}});
}

std::string first_damage(const Record& record) {
  return record.phases.at(0).ranks.at(0).damage;
}

TEST(Role, KnowsItsCastsAndKeepsAnyOtherName) {
  EXPECT_EQ(Role::named("fp8_columnwise").source(), Role::kMaster);
  EXPECT_EQ(Role(Role::kGradient).cast(true), Role::kGradientFp8Columnwise);
  EXPECT_FALSE(Role::named("grad").is_cast());
  EXPECT_EQ(Role::named("ema").name(), "ema");
  EXPECT_NE(Role::named("ema"), Role::named("slow"));
  EXPECT_EQ(Role::named("ema_fp8").source(), Role::named("ema"));
}

TEST(Description, HasDefaultsThatALineMayReplace) {
  const Record record = record_of_tensors({Json::object(),
                                           {{"name", "x"},
                                            {"role", "hidden"},
                                            {"kind", "activation"},
                                            {"module", "fc"},
                                            {"pass", "backward"},
                                            {"order", 3}}});
  const Description weight = record.describe({1, "fc.weight", Role::kMaster});
  EXPECT_EQ(weight.kind, TensorKind::kWeight);
  EXPECT_EQ(weight.module, "fc");
  EXPECT_EQ(weight.order, 3) << "that of its module";
  const Description hidden = record.describe({1, "x", Role::named("hidden")});
  EXPECT_EQ(hidden.stage, Stage::kBackward);
  EXPECT_TRUE(hidden.per_microbatch);
  EXPECT_EQ(record.describe({1, "fc.grad_output", Role::kAmax}).stage, Stage::kBackward);
}

TEST(Description, WithNoOrderModulesRanAsTheirLinesCame) {
  const Record record = record_of_tensors({{{"name", "z.weight"}}, {{"name", "embed.weight"}}});
  EXPECT_LT(record.describe({1, "z.weight", Role::kGrad}).order,
            record.describe({1, "embed.weight", Role::kGrad}).order);
}

TEST(Description, ThatMakesNoSenseIsDamage) {
  EXPECT_THAT(first_damage(record_of_tensors({{{"kind", "wieght"}}})),
              HasSubstr("did you mean `weight`"));
  EXPECT_THAT(first_damage(record_of_tensors({{{"local", true}}})),
              HasSubstr("only a buffer can be `local`"));
  EXPECT_THAT(first_damage(record_of_tensors({{{"key", "i64"}}})),
              HasSubstr("`master` cannot have the type"));
  EXPECT_THAT(first_damage(record_of_tensors({{{"role", "activation"}, {"rows", "i32"}}})),
              HasSubstr("needs I64 [2, 2]"));
}

TEST(Record, ReadsIntegersAndRows) {
  for (const auto& [key, largest] :
       {std::pair("i64", 9), std::pair("i32", 8), std::pair("mask", 1)}) {
    const Record record = record_of_tensors({{{"role", "input"}, {"key", key}, {"rows", "i64"}}});
    const Tensor& tensor = record.tensors.at({1, "fc.weight", Role::kInput});
    EXPECT_EQ(tensor.largest, largest);
    EXPECT_EQ(tensor.pieces.at(0).row_id(1), (RowId{7, -9}));
  }
}

TEST(Record, ReadsUpdateLines) {
  const Record record = record_of_update({{"clip", 2}});
  const RankUpdate& update = record.phases.at(0).updates.at(1).at(0);
  const UpdateSample sample = update.sample(0);
  EXPECT_EQ(std::tuple(*sample.name, sample.index, sample.master, sample.updated),
            std::tuple("b", 5, 0.5, 0.25));
  EXPECT_EQ(sample.group->algorithm, "sgd");
  EXPECT_EQ(sample.group->settings, (std::map<std::string, double>{{"lr", 0.5}, {"nesterov", 1}}));
  EXPECT_EQ(update.clip, 2);
  EXPECT_THAT(sampled_indices(3), ElementsAre(0, 1, 2));
  EXPECT_EQ(sampled_indices(6400).back(), 6300);
}

TEST(Record, ABadUpdateLineIsDamage) {
  EXPECT_THAT(first_damage(record_of_update({{"columns", {"name", "index"}}})),
              HasSubstr("`columns` lacks `master`"));
  EXPECT_THAT(first_damage(record_of_update({{"key", "data"}})),
              HasSubstr("must be F64 with 4 columns"));
  EXPECT_THAT(first_damage(record_of_update({{"groups", Json::array()}})),
              HasSubstr("`name` in row 0"));
  EXPECT_THAT(first_damage(record_of_update({{"columns", {"name", "master", "index", "updated"}}})),
              HasSubstr("`index` in row 0"));
}

TEST(Record, OurOwnLimitCountsAtAnyStep) {
  for (const bool limit : {true, false}) {
    const Record record = record_of_lines(
        {{{"type", "step"}}, {{"type", "unsupported"}, {"reason", "graphs"}, {"limit", limit}}},
        {{"step", 1}});
    EXPECT_EQ(record.phases.at(0).ranks.at(0).unsupported, limit ? "graphs" : "");
  }
}

// Linux gives a process 65,530 mappings.
TEST(Record, ManyFilesTakeFewMappings) {
  constexpr int kFiles = 2200;
  const Scratch scratch;
  const auto file_of = [&](const char* name, size_t padding) {
    return scratch.write(name, safetensors_bytes({{"w", test_array<float>("F32", {1}, {1})}}) +
                                   std::string(padding, ' '));
  };
  const std::array files{file_of("large", size_t{64} << 10U), file_of("small", 0)};
  for (const auto& [file, most] : {std::pair(files[0], 2048), std::pair(files[1], 0)}) {
    const Path folder = file.string() + "-record";
    std::filesystem::create_directory(folder);
    std::string text = R"({"type": "start", "version": 1})";
    for (int step = 1; step <= kFiles; ++step) {
      std::filesystem::create_hard_link(file, folder / std::to_string(step));
      text += fmt::format(
          R"({1}{{"type":"tensor","step":{0},"name":"w","role":"grad","shape":[1],"file":"{0}","key":"w"}})",
          step, '\n');
    }
    write_file(folder / "rank-0.jsonl", text);
    const Record record = read_record(folder);
    EXPECT_EQ(record.tensors.size(), kFiles);
    EXPECT_EQ(record.tensors.rbegin()->second.largest, 1);
    int mappings = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
      mappings += line.find(folder.string()) != std::string::npos ? 1 : 0;
    EXPECT_EQ(mappings, most);
  }
}

}  // namespace
}  // namespace fp8check
