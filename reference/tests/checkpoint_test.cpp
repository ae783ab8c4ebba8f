#include "checkpoint/checkpoint.h"

#include <unistd.h>

#include <fstream>

#include "tests/support.h"

namespace reference {
namespace {

class Checkpoint : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder); }

  // A [4, 6] matrix of 0..23, plus the step, from two ranks that each hold three columns.
  void save(int64_t step, bool second_is_replica = false) const {
    on_ranks({.tp = 2}, [&](Rank& rank) {
      const Tensor own =
          (at::arange(24.0) + step).view({4, 6}).chunk(2, 1)[rank.tp.rank()].flatten();
      save_checkpoint(rank, folder, {step, 0},
                      {{"w",
                        {Extent::whole(4), rank.tp_share(6)},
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
  const Tensor first = at::empty({1});
  EXPECT_EQ(load_checkpoint(folder, {{"w", Placement::whole(4, 6), {0, 1}, first, false}}).step, 1);
  EXPECT_THAT(values_of(first), testing::ElementsAre(1));
}

TEST_F(Checkpoint, SaysWhatIsWrong) {
  EXPECT_THAT(load_failure(), testing::HasSubstr("no save was completed"));
  save(1, /*second_is_replica=*/true);
  EXPECT_THAT(load_failure(), testing::HasSubstr("lacks all or some of w"));
  save(1);
  EXPECT_THAT(load_failure(Placement::whole(6, 4)),
              testing::HasSubstr("w is Float[4, 6] in it, but Float[6, 4] here"));
  const auto file = folder / "step-1-rank-1.safetensors";
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  EXPECT_THAT(load_failure(), testing::HasSubstr("ends inside the tensor"));
  std::ofstream(folder / "checkpoint.json") << R"({"version": 2})";
  EXPECT_THAT(load_failure(), testing::HasSubstr("format version 2"));
}

}  // namespace
}  // namespace reference
