#include <gmock/gmock.h>

#include "harness/tests/support/toy_project.h"

namespace fp8check {

using testing::HasSubstr;

TEST(Keys, ParallelAxesAreKnownInTheirLongSpellings) {
  const Variables axes{{"tp", "tp"},
                       {"TP_size", "tp"},
                       {"model.tensor_model_parallel_size", "tp"},
                       {"--pipeline-model-parallel-size", "pp"},
                       {"virtual_pipeline_model_parallel_size", "vpp"},
                       {"data_parallel_shard_degree", "dp"},
                       {"context_parallel", "cp"},
                       {"expert_model_parallel_size", "ep"},
                       {"expert_tensor_parallel_size", "ep"},
                       {"context_size", ""},
                       {"num_experts", ""},
                       {"tp_comm_overlap", ""},
                       {"parallel_workers", ""}};
  for (const auto& [name, axis] : axes) EXPECT_EQ(parallel_axis_named(name), axis) << name;
}

TEST(Keys, ANumberIsTextOnlyWhereItWouldLoseDigitsThatCount) {
  for (const char* text : {"2.10", "25.10", "0012"})
    EXPECT_EQ(KeyTable().read(parse_yaml(text, "f")), text);
  for (const char* number : {"2.0", "1.00", "0.10", "1e-3", "25.04", "10"})
    EXPECT_TRUE(KeyTable().read(parse_yaml(number, "f")).is_number()) << number;
}

TEST(Keys, APatternHoldsForTheWholeTextAndRulesCanReadItsNumbers) {
  const ToyProject project;
  project.write("runners/toy.yaml", R"(
command: x
keys: {where: {type: string, pattern: 'off|layers\.\d+(\+layers\.\d+)*', help: name layers}}
ranks: largest_number(where) + 2
)");
  const auto ranks = [&](const std::string& value) {
    const auto file = project.load("config: {where: " + value + "}");
    return file->trainer.ranks.integer({file->config});
  };
  EXPECT_EQ(ranks("layers.11+layers.3"), 13);
  EXPECT_EQ(ranks("False"), 1);
  EXPECT_THAT(
      refusal([&] { ranks("layers.1x"); }),
      testing::AllOf(HasSubstr("m.yaml:3:17: `where` cannot be"), HasSubstr("name layers")));
}

TEST(Keys, ASharedManifestMayResetKeysThatAFileLacksUnlessOneLooksMeant) {
  const ToyProject project;
  project.write("runners/toy.yaml", "command: x\nbaseline: {set: {tp: 1, cp: 1, overlap: off}}");
  EXPECT_NO_THROW(project.load("matrix: {tp: [1, 2], fp8: [off, on], ep: [1]}"));
  EXPECT_THAT(refusal([&] { project.load("matrix: {overlaps: [off, on]}"); }),
              HasSubstr("toy.yaml:2:32: `baseline` resets `overlap`"));
}

}  // namespace fp8check
