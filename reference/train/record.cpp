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

std::filesystem::path Record::tensor_file(int64_t step) const {
  return concat(stem_.string(), "-step-", step, ".safetensors");
}

nlohmann::json record_number(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "nan";
  return value > 0 ? "inf" : "-inf";
}

}  // namespace reference
