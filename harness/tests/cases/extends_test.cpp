#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "harness/tests/support/toy_project.h"

namespace fp8check {
namespace {

std::shared_ptr<const CaseFile> load_with(const ToyProject& project, const std::string& trainer) {
  return load_case_file(project.write("cases/m.yaml", "tier: L0\ntrainer: " + trainer),
                        project.path());
}

TEST(Extends, MergesKeysAppendsRulesAndReplacesTheRest) {
  const ToyProject project;
  project.write("runners/middle.yaml", R"(
extends: toy
name: goldens-of-middle
keys: {heads: {type: int, default: 8}}
invalid: {when: heads > 64, reason: too many}
)");
  project.write("runners/mine.yaml", R"(
extends: middle
keys: {cp: {type: int, default: 1}}
baseline: [{set: {cp: 1}}]
requires: []
phases: []
)");
  const auto file = load_with(project, "mine");
  const Manifest& manifest = file->trainer;
  EXPECT_EQ(manifest.name, "mine");
  EXPECT_EQ(manifest.keys.keys.at("heads").default_value, Json(8));
  EXPECT_EQ(manifest.keys.keys.at("tp").default_value, Json(1));
  ASSERT_EQ(manifest.invalid.size(), 3);
  EXPECT_EQ(manifest.invalid.back().when.text(), "heads > 64");
  EXPECT_EQ(manifest.baseline.size(), 3);
  EXPECT_FALSE(manifest.requirements.empty());
  EXPECT_TRUE(manifest.phases.empty());
  EXPECT_EQ(load_with(project, "middle")->trainer.phases.size(), 2);
  EXPECT_EQ(load_with(project, "{extends: mine}")->trainer.baseline.size(), 3);
}

TEST(Extends, RefusesACircleAndAFileThatIsNoManifest) {
  const ToyProject project;
  project.write("runners/a.yaml", "extends: b");
  project.write("runners/b.yaml", "extends: a");
  project.write("runners/list.yaml", "[1, 2]");
  EXPECT_THAT([&] { load_with(project, "a"); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("extends itself")));
  EXPECT_THAT([&] { load_with(project, "{extends: list}"); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("no trainer's manifest")));
}

}  // namespace
}  // namespace fp8check
