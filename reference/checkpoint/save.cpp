#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <iterator>

#include "base/error.h"
#include "base/safetensors.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/format.h"

namespace reference {
namespace {

void flush_to_disk(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const std::string cause = descriptor >= 0 && fsync(descriptor) == 0 ? "" : system_cause();
  if (descriptor >= 0) close(descriptor);
  if (!cause.empty()) fail("cannot write ", path.string(), ": ", cause);
}

// The file appears whole or not at all.
template <typename Writer>
void write_atomically(const std::filesystem::path& path, const Writer& write) {
  const std::filesystem::path partial = path.string() + ".partial";
  try {
    write(partial);
    flush_to_disk(partial);
    std::filesystem::rename(partial, path);
  } catch (...) {
    unlink(partial.c_str());  // on a full disk, the record needs that room to say what happened
    throw;
  }
  flush_to_disk(path.parent_path());
}

// A step that is saved again takes the stem that the index does not use, or a crash would leave
// that index with some files of each save.
std::string unused_stem(const std::filesystem::path& folder, int64_t step) {
  std::ifstream file(folder / kCheckpointIndex);
  const std::string index(std::istreambuf_iterator<char>(file), {});
  const bool is_taken = index.find(concat("step-", step, "-rank-")) != std::string::npos;
  return concat("step-", step, is_taken ? "-again" : "", "-rank-");
}

std::string rank_file(const std::string& stem, int rank) {
  return concat(stem, rank, ".safetensors");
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

void write_index(const std::filesystem::path& path, const CheckpointIndex& index) {
  std::ofstream file(path);
  file << nlohmann::json(index).dump(1) << '\n';
  file.close();
  if (!file) fail("cannot write ", path.string(), ": ", system_cause());
}

}  // namespace

void save_checkpoint(Rank& rank, const std::filesystem::path& folder, const Progress& progress,
                     const std::vector<StatePart>& parts) {
  std::filesystem::create_directories(folder);
  const std::string stem = unused_stem(folder, progress.step);
  write_atomically(folder / rank_file(stem, rank.world.rank()),
                   [&](const auto& path) { write_parts(path, parts); });
  const Tensor written = at::ones({1}, rank.numerics.options(at::kFloat));
  rank.world.sum("checkpoint files written", written);
  const int ranks = written.item<int>();  // reading it is the barrier
  if (rank.world.rank() == 0) {
    CheckpointIndex index{.step = progress.step, .optimizer_updates = progress.optimizer_updates};
    for (int other = 0; other < ranks; ++other) index.files.push_back(rank_file(stem, other));
    write_atomically(folder / kCheckpointIndex,
                     [&](const auto& path) { write_index(path, index); });
  }
  rank.features.count("checkpoint.save");
}

}  // namespace reference
