#include "train/record.h"

#include <cmath>

#include "base/error.h"

namespace reference {

Record::Record(const std::filesystem::path& folder, int rank)
    : stem_(folder / concat("rank-", rank)) {
  std::filesystem::create_directories(folder);
  file_.open(stem_.string() + ".jsonl");
  flush();
}

void Record::write(const char* type, nlohmann::json line) {
  line["type"] = type;
  file_ << line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}

void Record::flush() {
  if (!file_.flush()) fail("cannot write ", stem_.string(), ".jsonl: ", system_cause());
}

std::string Record::store(const Tensor& tensor) {
  return stored_.emplace_back(std::to_string(stored_.size()), tensor).first;
}

void Record::write_after_tensors(const char* type, nlohmann::json line) {
  held_back_.emplace_back(type, std::move(line));
}

void Record::write_tensors(int64_t step) {
  const std::filesystem::path path = concat(stem_.string(), "-step-", step, ".safetensors");
  write_safetensors(path, std::exchange(stored_, {}));
  const std::string file = path.filename();
  for (auto& [type, line] : std::exchange(held_back_, {})) {
    line["step"] = step;
    line["file"] = file;
    write(type, std::move(line));
  }
}

nlohmann::json record_number(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "nan";
  return value > 0 ? "inf" : "-inf";
}

}  // namespace reference
