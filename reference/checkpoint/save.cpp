#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "base/error.h"
#include "base/safetensors.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/format.h"

namespace reference {
namespace {

void flush_to_disk(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int error = descriptor >= 0 && fsync(descriptor) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  if (error != 0)
    fail("cannot write ", path.string(), ": ", std::generic_category().message(error));
}

// The file appears whole or not at all.
template <typename Writer>
void write_atomically(const std::filesystem::path& path, const Writer& write) {
  const std::filesystem::path partial = path.string() + ".partial";
  write(partial);
  flush_to_disk(partial);
  std::filesystem::rename(partial, path);
  flush_to_disk(path.parent_path());
}

std::string rank_file(int64_t step, int rank) {
  return concat("step-", step, "-rank-", rank, ".safetensors");
}

void write_parts(const std::filesystem::path& path, const std::vector<StatePart>& parts) {
  NamedTensors tensors;
  std::vector<StoredPiece> stored;
  for (const StatePart& part : parts) {
    if (part.is_replica) continue;
    for (const Piece& piece : part.placement.pieces(part.elements)) {
      const std::string key = std::to_string(tensors.size());
      tensors.emplace_back(key, part.data.narrow(0, piece.source, piece.run.size));
      stored.push_back({key,
                        part.name,
                        {part.placement.rows.global, part.placement.cols.global},
                        {piece.rows.begin, piece.rows.size},
                        {piece.cols.begin, piece.cols.size},
                        {piece.run.begin, piece.run.size}});
    }
  }
  write_safetensors(path, tensors, {{"pieces", nlohmann::json(stored).dump()}});
}

void write_index(const std::filesystem::path& path, const Progress& progress, int ranks) {
  nlohmann::json index{{"version", kCheckpointVersion},
                       {"step", progress.step},
                       {"optimizer_updates", progress.optimizer_updates}};
  for (int rank = 0; rank < ranks; ++rank) index["files"].push_back(rank_file(progress.step, rank));
  std::ofstream file(path);
  file << index.dump(1) << '\n';
  file.close();
  if (!file) fail("cannot write ", path.string(), ": ", std::generic_category().message(errno));
}

}  // namespace

void save_checkpoint(Rank& rank, const std::filesystem::path& folder, const Progress& progress,
                     const std::vector<StatePart>& parts) {
  std::filesystem::create_directories(folder);
  write_atomically(folder / rank_file(progress.step, rank.world.rank()),
                   [&](const auto& path) { write_parts(path, parts); });
  const Tensor written = at::ones({1}, rank.numerics.options(at::kFloat));
  rank.world.sum("checkpoint files written", written);
  const int ranks = written.item<int>();  // reading it is the barrier
  if (rank.world.rank() == 0) {
    write_atomically(folder / kCheckpointIndex,
                     [&](const auto& path) { write_index(path, progress, ranks); });
  }
  rank.features.count("checkpoint.save");
}

}  // namespace reference
