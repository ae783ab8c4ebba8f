#include <cerrno>
#include <fstream>
#include <map>

#include "base/error.h"
#include "base/safetensors.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/format.h"

namespace reference {
namespace {

bool lies_within(Range range, int64_t size) {
  return range.begin >= 0 && range.size >= 0 && range.size <= size - range.begin;
}

// Throws unless it fits its tensor and has `elements` values.
Piece checked_piece(const StoredPiece& stored, int64_t elements) {
  const Piece piece{{stored.rows[0], stored.rows[1]},
                    {stored.cols[0], stored.cols[1]},
                    {stored.run[0], stored.run[1]}};
  if (!lies_within(piece.rows, stored.shape[0]) || !lies_within(piece.cols, stored.shape[1]) ||
      !lies_within(piece.run, piece.rows.size * piece.cols.size) || piece.run.size != elements) {
    fail("the piece ", nlohmann::json(stored).dump(), " does not fit its tensor or its ", elements,
         " values; save it again");
  }
  return piece;
}

// One global tensor, put together from the files.
class Assembly {
 public:
  explicit Assembly(const StatePart& part)
      : values_(at::empty({part.placement.rows.global, part.placement.cols.global},
                          part.data.scalar_type())),
        filled_(at::zeros(values_.sizes(), at::kBool)) {}

  void add(const StoredPiece& stored, const Tensor& data) {
    if (values_.sizes() != at::IntArrayRef(stored.shape) || values_.dtype() != data.dtype()) {
      fail(stored.name, " is ", data.scalar_type(), at::IntArrayRef(stored.shape), " in it, but ",
           values_.scalar_type(), values_.sizes(),
           " here; resume with the model and numerics that saved it");
    }
    const Piece piece = checked_piece(stored, data.numel());
    write(values_, piece, data);
    write(filled_, piece, filled_.new_ones(data.sizes()));
  }

  void copy_to(const StatePart& part) const {
    if (!filled_.all().item<bool>()) {
      fail("it lacks all or some of ", part.name,
           "; resume with the model, recipe and optimizer that saved it");
    }
    for (const Piece& piece : part.placement.pieces(part.elements)) {
      part.data.narrow(0, piece.source, piece.run.size)
          .copy_(box(values_, piece).flatten().narrow(0, piece.run.begin, piece.run.size));
    }
  }

 private:
  static Tensor box(const Tensor& matrix, const Piece& piece) {
    return matrix.narrow(0, piece.rows.begin, piece.rows.size)
        .narrow(1, piece.cols.begin, piece.cols.size);
  }

  static void write(const Tensor& matrix, const Piece& piece, const Tensor& run) {
    const Tensor place = box(matrix, piece);
    const Tensor packed = dense::contiguous(place);
    dense::copy(dense::view(packed, {piece.run.size}, piece.run.begin), run);
    if (!packed.is_same(place)) place.copy_(packed);
  }

  Tensor values_;
  Tensor filled_;
};

// The version comes first, since a later format may have other fields.
CheckpointIndex parse_index(std::istream& text) {
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    if (const int64_t version = json.at("version"); version > kCheckpointVersion) {
      fail("it has format version ", version, ", and this build reads up to ", kCheckpointVersion,
           "; upgrade fp8check");
    }
    return json.get<CheckpointIndex>();
  } catch (const nlohmann::json::exception& error) {
    fail(kCheckpointIndex, " is damaged: ", error.what(), "; save it again");
  }
}

CheckpointIndex read_index(const std::filesystem::path& folder) {
  std::ifstream file(folder / kCheckpointIndex);
  if (!file && errno == ENOENT)
    fail("it has no ", kCheckpointIndex, ", so no save was completed there");
  if (!file) fail("cannot read ", kCheckpointIndex, ": ", system_cause());
  CheckpointIndex index = parse_index(file);
  if (index.optimizer_updates < 0 || index.optimizer_updates > index.step) {
    fail(kCheckpointIndex, " has ", index.optimizer_updates, " optimizer updates in ", index.step,
         " steps; save it again");
  }
  for (const std::string& name : index.files) {
    if (name.find('/') == std::string::npos) continue;
    fail(kCheckpointIndex, " names '", name, "'; it may name only files in its own folder");
  }
  return index;
}

std::vector<StoredPiece> pieces_in(const SafetensorsReader& file, const std::string& name) {
  try {
    return nlohmann::json::parse(file.metadata("pieces")).get<std::vector<StoredPiece>>();
  } catch (const nlohmann::json::exception& error) {
    fail("the list of pieces in ", name, " is damaged: ", error.what(), "; save it again");
  }
}

Progress load_parts(const std::filesystem::path& folder, const std::vector<StatePart>& parts) {
  const CheckpointIndex index = read_index(folder);
  std::map<std::string, Assembly> wanted;
  for (const StatePart& part : parts) {
    if (part.elements.size > 0) wanted.try_emplace(part.name, part);
  }
  for (const std::string& name : index.files) {
    SafetensorsReader file(folder / name);
    for (const StoredPiece& stored : pieces_in(file, name)) {
      if (const auto found = wanted.find(stored.name); found != wanted.end()) {
        found->second.add(stored, file.read(stored.key));
      }
    }
  }
  for (const StatePart& part : parts) {
    if (part.elements.size > 0) wanted.at(part.name).copy_to(part);
  }
  return {index.step, index.optimizer_updates};
}

}  // namespace

Progress load_checkpoint(const std::filesystem::path& folder, const std::vector<StatePart>& parts) {
  try {
    return load_parts(folder, parts);
  } catch (const std::exception& error) {
    fail("cannot load the checkpoint in ", folder.string(), ": ", message_of(error));
  }
}

}  // namespace reference
