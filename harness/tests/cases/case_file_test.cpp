#include <gmock/gmock.h>

#include "harness/tests/support/toy_project.h"

namespace fp8check {

using testing::AllOf;
using testing::HasSubstr;

TEST(CaseFile, DeclaredTypesMakeUntidyValuesEqualToTidyOnes) {
  const ToyProject project;
  const Config tidy =
      project.load("config: {tp: 2, lr: 0.001, sp: on, fp8: off, overlap: grad+tp, steps: 1000}")
          ->config;
  EXPECT_EQ(tidy["sp"], true);
  EXPECT_EQ(tidy["fp8"], "off");
  for (const char* untidy :
       {"config: {tp: '2', lr: 1e-3, sp: On, fp8: FALSE, overlap: [tp, grad], steps: 1_000}",
        "x-base: &b {tp: 2.0, lr: \"1E-3\", steps: 1e3}\r\nconfig:\r\n\t<<: *b\r\n\tsp: "
        "yes\r\n\toverlap: tp + Grad"}) {
    EXPECT_EQ(project.load(untidy)->config, tidy) << untidy;
  }
}

TEST(CaseFile, AScalarIsAListOfOne) {
  const auto file = ToyProject().load("matrix: {tp: 2}\nexclude: tp == 1\ninclude: {tp: 4}");
  EXPECT_EQ(file->axes.at(0).values, std::vector<Json>{2});
  EXPECT_EQ(file->exclude.size() + file->include.size(), 2);
}

TEST(CaseFile, ForgottenBracketsAndSpacesAreNamed) {
  const ToyProject project;
  const auto load = [&](const std::string& text) {
    return load_case_file(project.write("a.yaml", "trainer: {command: x}\ntier: L0\n" + text), {});
  };
  EXPECT_THAT(refusal([&] { load("matrix:\n  fp8: off, delayed"); }),
              HasSubstr("write [off, delayed]"));
  EXPECT_EQ(load("matrix:\n  note: 'a, b'")->axes.at(0).values, std::vector<Json>{"a, b"});
  EXPECT_THAT(refusal([&] { load("config: {tp:2}"); }), HasSubstr("a space after the colon"));
}

TEST(CaseFile, UndeclaredKeysFollowYaml12) {
  const ToyProject project;
  const Path path =
      project.write("a.yaml", "trainer: {command: x}\ntier: l1\nconfig: {a: off, b: true, c: '1'}");
  EXPECT_EQ(dump_json(load_case_file(path, {})->config), R"({"a":"off","b":true,"c":"1"})");
}

TEST(CaseFile, AllMistakesComeAtOnceWithTheirPlaceAndRemedy) {
  const std::string message = refusal([] {
    ToyProject().load(
        "config:\n  haeds: 4\n  --tensor-model-parallel-size: 2\n"
        "matrix:\n  fp8: [delayd]\n  tp: [0, 1.5, 2, 2]\ntimeuot: 3\n");
  });
  EXPECT_THAT(message,
              AllOf(HasSubstr("m.yaml:4:3: unknown key `haeds`"), HasSubstr("4 |   haeds: 4"),
                    HasSubstr("did you mean `heads`?"), HasSubstr("calls it `tp`"),
                    HasSubstr("m.yaml:7:9: `fp8` cannot be `delayd`"), HasSubstr("use at least 1"),
                    HasSubstr("must be a whole number"), HasSubstr("`2` twice"),
                    HasSubstr("did you mean `timeout`?")));
}

TEST(CaseFile, RefusesWhatWouldNeverRunOrMeanSomethingElse) {
  const ToyProject project;
  const auto error = [&](const std::string& text) {
    return refusal([&] { load_case_file(project.write("cases/a.yaml", text), {}); });
  };
  EXPECT_THAT(error("trainer: toy"), HasSubstr("in no tier"));
  EXPECT_THAT(error(""), HasSubstr("no case file"));
  EXPECT_THAT(error("trainer: tyo\ntier: L0"), HasSubstr("did you mean `toy`?"));
  EXPECT_THAT(error("trainer: toy\ntier: L0\nversion: 2"), HasSubstr("upgrade fp8check"));
  EXPECT_THAT(error("trainer: toy\ntier: L0\nconfig: {device: cpu}"), HasSubstr("pass --device"));
  EXPECT_THAT(error("trainer: toy\ntier: L0\nexclude: device == cpu"),
              HasSubstr("unknown key `device`"));
  EXPECT_THAT(error("trainer: {command: python train.py}\ntier: L0"),
              HasSubstr("never a shell string"));
  EXPECT_THAT(error("trainer: {command: x, twin: {set: {a: 1}, when: b > 1}}\ntier: L0"),
              HasSubstr("unknown key `b`"));
}

TEST(CaseFile, PresetsComeInlineOrFromASharedFile) {
  const ToyProject project;
  project.write("cases/_presets.yaml", "plain: {}\nfast: {fp8: current}\nslow: {fp8: delayed}");
  EXPECT_EQ(project.load("matrix: {p: _presets.yaml}")->axes.at(0).values.size(), 3);
  const auto some = project.load("matrix: {p: {from: _presets.yaml, only: fast}}");
  EXPECT_EQ(some->axes.at(0).presets,
            project.load("matrix: {p: {fast: {fp8: current}}}")->axes.at(0).presets);
  EXPECT_EQ(some->golden_folder(), std::filesystem::canonical(project.path()) / "golden");
}

}  // namespace fp8check
