#include "harness/checks/golden/golden_file.h"
#include "harness/checks/golden/golden_update.h"
#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::StartsWith;

class Goldens : public testing::Test {
 protected:
  ToyRun toy(int ranks = 1, bool exact = true, double shift = 0) const {
    ToyRun run(ranks, exact, shift);
    run.spec.golden_folder = folder_.path();
    return run;
  }

  Path store(const ToyRun& run, const ReferenceRuns& references = {},
             const Path& below = "") const {
    const FinishedRun finished = run.examined();
    const auto candidate =
        golden_candidate(finished, references, judge(finished, references), {{"commit", "abc"}});
    if (!candidate) return {};
    write_json(folder_.path() / below / candidate->path, candidate->content);
    return folder_.path() / below / candidate->path;
  }

  Scratch folder_;
};

TEST_F(Goldens, AMissingOneFailsAndNamesTheCommand) {
  EXPECT_THAT(told(toy().check("golden")), HasSubstr("fp8check golden record toy/tp=1"));
}

TEST_F(Goldens, AnExactOneServesEveryLayout) {
  const FinishedRun baseline = toy().examined();
  const Path path = store(toy(2), {&baseline});
  EXPECT_THAT(path.filename().string(), StartsWith("tp1-"));
  EXPECT_TRUE(is_golden_file(path));
  EXPECT_THAT(goldens_of(toy(4).spec, baseline.spec), testing::ElementsAre(path));
  EXPECT_EQ(told(toy().check("golden")), "pass");
  EXPECT_EQ(told(toy(4, true, 1e-13).check("golden", {&baseline})), "pass");
}

TEST_F(Goldens, EveryKindOfDriftFails) {
  store(toy());
  ToyRun run = toy();
  run.line(0, {{"type", "step"}, {"step", 3}}).json["metrics"]["loss"] = 3.000001;
  EXPECT_THAT(told(run.check("golden")),
              StartsWith("step 3: loss is 3.000001, and 3 in the golden"));
  edit<uint8_t>(run.tensor(0, 2, kSecondWeight, "fp8"), 7, [](uint8_t code) { return code ^ 1U; });
  EXPECT_THAT(told(run.check("golden")),
              StartsWith("step 2, layers.10.fc.weight: the `fp8` bytes or scales"));
  edit<float>(
      run.tensor(0, 2, kFirstWeight, "fp8"), 0, [](float) { return 1; }, "scale_inv");
  EXPECT_THAT(told(run.check("golden")),
              StartsWith("step 2, layers.2.fc.weight: the `fp8` bytes or scales"));
  scale_values(run.tensor(0, 1, kNormWeight, "grad"), 1.000001);
  EXPECT_THAT(told(run.check("golden")),
              StartsWith("step 1, final_norm.weight: the norm of `grad`"));
  run.drop({{"name", kNormWeight}, {"role", "master"}});
  EXPECT_THAT(told(run.check("golden")), HasSubstr("`master` is missing, but the golden has it"));
}

TEST_F(Goldens, AnEvaluationThatVanishesFails) {
  ToyRun run = toy();
  run.add(0, {{"type", "eval"}, {"step", 3}, {"metrics", {{"loss", 4}}}});
  store(run);
  EXPECT_EQ(told(run.check("golden")), "pass");
  EXPECT_THAT(told(toy().check("golden")), StartsWith("step 3: the evaluation's loss is missing"));
  const FinishedRun baseline = run.examined();
  EXPECT_EQ(told(toy(2).check("golden", {&baseline})), "pass") << "the golden is the baseline's";
}

TEST_F(Goldens, ARunThatFailsAnotherCheckCannotBecomeOne) {
  ToyRun run = toy();
  run.spec.features = {{"overlap"}};
  EXPECT_EQ(store(run), Path());
}

TEST_F(Goldens, ANativeOneIsBitwiseOnlyWhereTheFingerprintMatches) {
  const NoiseBand band{{{"loss", 0.01}, {"grad_norm", 0.01}}, {{"grad", 0.01}}};
  EXPECT_THAT(store(toy(1, false), {.band = &band}).string(), testing::EndsWith(".cpu.json"));
  EXPECT_EQ(toy(1, false).check("golden").basis, "bitwise");
  EXPECT_THAT(told(toy(1, false, 1e-12).check("golden")), StartsWith("step 1"));

  const auto elsewhere = [&](double shift) {
    ToyRun run = toy(1, false, shift);
    run.outcome.hardware = "another CPU";
    return run.check("golden");
  };
  EXPECT_EQ(elsewhere(0).basis, "bitwise");
  EXPECT_EQ(told(elsewhere(0.02)), "pass");
  EXPECT_EQ(elsewhere(0.02).basis, "band only");
  EXPECT_THAT(elsewhere(0.02).note, HasSubstr("-> another CPU"));
  EXPECT_THAT(told(elsewhere(0.04)), StartsWith("step 1: loss"));

  ToyRun gpu = toy(1, false);
  gpu.spec.device = "cuda";
  gpu.outcome.hardware = "NVIDIA H100 80GB HBM3";
  EXPECT_THAT(told(gpu.check("golden")),
              testing::AllOf(HasSubstr("there is no golden"), HasSubstr(".h100.json")));
  store(gpu);
  EXPECT_EQ(goldens_of(gpu.spec, gpu.spec).size(), 2);
}

TEST_F(Goldens, OtherLibrariesDoNotTurnOtherBitsIntoAPass) {
  const NoiseBand band{{{"loss", 0.01}, {"grad_norm", 0.01}}, {{"grad", 0.01}}};
  store(toy(1, false), {.band = &band});
  const auto bumped = [&](double shift) {
    ToyRun run = toy(1, false, shift);
    run.lines[0].json["environment"]["torch"] = "2.12";
    return told(run.check("golden"));
  };
  EXPECT_EQ(bumped(0), "pass");
  EXPECT_THAT(bumped(1e-4), testing::AllOf(HasSubstr("stale"), HasSubstr("torch 2.11 -> 2.12"),
                                           HasSubstr("fp8check golden accept")));
  EXPECT_THAT(bumped(0.04), StartsWith("step 1: loss"));
}

TEST_F(Goldens, OneFromAnotherSeedingSaysThatItIsStale) {
  store(toy());
  const auto seeded = [&](const char* version, double shift) {
    ToyRun run = toy(1, true, shift);
    run.lines[0].json["environment"]["seeding"] = version;
    return told(run.check("golden"));
  };
  EXPECT_THAT(seeded("2", 0.1), testing::AllOf(HasSubstr("other seeded weights"),
                                               HasSubstr("fp8check golden accept")));
  EXPECT_EQ(seeded("2", 0), "pass");
  EXPECT_THAT(seeded("1", 0.1), StartsWith("step 1"));
}

TEST_F(Goldens, ADamagedOrNewerOneFailsWithItsCause) {
  const Path path = store(toy());
  const Json whole = read_json(path);
  for (const auto& [change, cause] : std::vector<std::pair<Json, std::string>>{
           {{{"version", 3}}, "upgrade fp8check"},
           {{{"metrics", Json::object()}}, "holds no metric"},
           {{{"metrics", {{"loss", {{"values", Json::array()}}}}}}, "a list of `values`"},
           {{{"metrics", {{"loss", {{"values", {9, 5}}, {"steps", {1, 1}}}}}}}, "repeated step"},
           {{{"key", {{"tp", 8}}}}, "another config"},
           {{{"metrics", {{"loss", {{"values", {"nan"}}}}}}}, "holds nan"}}) {
    Json changed = whole;
    changed.update(change);
    write_json(path, changed);
    EXPECT_THAT(told(toy().check("golden")), HasSubstr(cause));
  }
  write_file(path, "");
  EXPECT_THAT(told(toy().check("golden")), HasSubstr("not valid JSON"));
}

TEST_F(Goldens, AChangeIsDescribedUnlessItIsOnlyNoise) {
  const Path stored = store(toy());
  EXPECT_THAT(describe_golden_change(stored, store(toy(1, true, 1e-13), {}, "new")),
              testing::IsEmpty());
  ToyRun run = toy(1, true, 0.01);
  run.lines[0].json["environment"]["torch"] = "2.12";
  const Strings lines = describe_golden_change(stored, store(run, {}, "new"));
  EXPECT_THAT(lines, Contains(StartsWith("loss drifts from step 1 on, by up to 0.01")));
  EXPECT_THAT(lines, Contains("environment: torch 2.11 -> 2.12"));
}

}  // namespace
}  // namespace fp8check
