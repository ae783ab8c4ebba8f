#include "checkpoint/checkpoint.h"

#include <unistd.h>

#include <fstream>
#include <iterator>

#include "tests/support.h"

namespace reference {
namespace {

class Checkpoint : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder); }

  // A [4, 6] matrix of 0..23, plus step and shift, from two ranks that each hold three columns.
  void save(int64_t step, bool second_is_replica = false, double shift = 0) const {
    on_ranks({.tp = 2}, [&](Rank& rank) {
      const Tensor own =
          (at::arange(24.0) + step + shift).view({4, 6}).chunk(2, 1)[rank.tp.rank()].flatten();
      save_checkpoint(rank, folder, {step, 0},
                      {{"w",
                        {Extent::whole(4), rank.tp.share(6)},
                        {0, 12},
                        own,
                        second_is_replica && rank.tp.rank() == 1}});
    });
  }

  std::string load_failure(const Placement& placement = Placement::whole(4, 6)) const {
    return failure_of([&] {
      load_checkpoint(folder, {{"w", placement, {0, 1}, at::empty({1}), false}});
    });
  }

  double first_value() const {
    const Tensor first = at::empty({1});
    load_checkpoint(folder, {{"w", Placement::whole(4, 6), {0, 1}, first, false}});
    return first.item<double>();
  }

  // The failure of a load after `old_text`, in one file of a save of step 1, became `new_text`.
  std::string failure_after_edit(const char* name, const std::string& old_text,
                                 const std::string& new_text) const {
    std::filesystem::remove_all(folder);
    save(1);
    std::ifstream file(folder / name);
    std::string content(std::istreambuf_iterator<char>(file), {});
    std::ofstream(folder / name) << content.replace(content.find(old_text), old_text.size(),
                                                    new_text);
    return load_failure();
  }

  std::filesystem::path folder = concat(testing::TempDir(), "fp8check-checkpoint-", getpid());
};

TEST_F(Checkpoint, LoadsIntoAnotherLayout) {
  save(100);
  const Tensor fragment = at::empty({3});  // of rows 1 and 3
  const Placement placement{Extent::split(4, 1, 2, 2), Extent::whole(6)};
  EXPECT_EQ(load_checkpoint(folder, {{"w", placement, {4, 3}, fragment, false}}).step, 100);
  EXPECT_THAT(values_of(fragment), testing::ElementsAre(110, 111, 118));
}

TEST_F(Checkpoint, AFailedSaveLeavesTheLastOneWhole) {
  save(1);
  std::filesystem::create_directory(folder / "step-2-rank-1.safetensors.partial");
  EXPECT_THAT(failure_of([&] { save(2); }), testing::HasSubstr("cannot write"));
  EXPECT_EQ(first_value(), 1);
}

TEST_F(Checkpoint, AFailedSaveOfTheSameStepLeavesTheLastOneWhole) {
  save(1);
  std::filesystem::create_directory(folder / "checkpoint.json.partial");
  EXPECT_THAT(failure_of([&] { save(1, false, 10); }), testing::HasSubstr("cannot write"));
  EXPECT_EQ(first_value(), 1);
  std::filesystem::remove(folder / "checkpoint.json.partial");
  for (const double shift : {10, 20}) {
    save(1, false, shift);
    EXPECT_EQ(first_value(), 1 + shift);
  }
}

TEST_F(Checkpoint, AFailedSaveLeavesNoPartialFile) {
  std::filesystem::create_directories(folder / "step-1-rank-0.safetensors" / "in the way");
  EXPECT_THAT(failure_of([&] { save(1); }), testing::HasSubstr("step-1-rank-0.safetensors"));
  EXPECT_FALSE(std::filesystem::exists(folder / "step-1-rank-0.safetensors.partial"));
}

TEST_F(Checkpoint, RefusesADamagedIndex) {
  const auto after = [&](const char* old_text, const char* new_text) {
    return failure_after_edit("checkpoint.json", old_text, new_text);
  };
  EXPECT_THAT(after("}", ""), testing::HasSubstr("checkpoint.json is damaged"));
  EXPECT_THAT(after("files", "flies"), testing::HasSubstr("checkpoint.json is damaged"));
  EXPECT_THAT(after(": 0", ": -1"), testing::HasSubstr("has -1 optimizer updates"));
  EXPECT_THAT(after("step-1", "../step-1"), testing::HasSubstr("only files in its own folder"));
}

// Each edit keeps the length of the header.
TEST_F(Checkpoint, RefusesADamagedHeader) {
  const auto after = [&](const char* old_text, const char* new_text) {
    return failure_after_edit("step-1-rank-1.safetensors", old_text, new_text);
  };
  EXPECT_THAT(after("[3,3]", "[4,3]"), testing::HasSubstr("does not fit its tensor"));
  EXPECT_THAT(after("cols", "cold"),
              testing::HasSubstr("pieces in step-1-rank-1.safetensors is damaged"));
  for (const auto& [old_text, new_text] :
       {std::pair{"[12]", "[13]"}, {"[12]", "[-1]"}, {"F32", "F33"}, {"dtype", "dtypo"}}) {
    EXPECT_THAT(after(old_text, new_text),
                testing::HasSubstr("rank-1.safetensors: the header's entry for '0' is damaged"));
  }
}

TEST_F(Checkpoint, SaysWhatIsWrong) {
  EXPECT_THAT(load_failure(), testing::HasSubstr("no save was completed"));
  save(1, /*second_is_replica=*/true);
  EXPECT_THAT(load_failure(), testing::HasSubstr("lacks all or some of w"));
  save(1);
  EXPECT_THAT(load_failure(Placement::whole(6, 4)),
              testing::HasSubstr("w is Float[4, 6] in it, but Float[6, 4] here"));
  const auto file = folder / "step-1-again-rank-1.safetensors";
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  EXPECT_THAT(load_failure(), testing::HasSubstr("ends inside the tensor"));
  std::ofstream(folder / "checkpoint.json") << R"({"version": 2})";
  EXPECT_THAT(load_failure(), testing::HasSubstr("format version 2"));
}

}  // namespace
}  // namespace reference
