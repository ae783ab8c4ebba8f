#include "harness/tests/support/record_files.h"

#include <fmt/format.h>

#include <bit>

namespace fp8check {
namespace {

template <typename Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint_of(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string nested(unsigned field, const std::string& bytes) {
  return varint_of(field << 3U | 2U) + varint_of(bytes.size()) + bytes;
}

std::string with_checksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ (0x82F63B78U * (crc & 1U));
  }
  return bytes + bytes_of(std::rotr(~crc, 15) + 0xA282EAD8U);
}

}  // namespace

std::string safetensors_bytes(const std::map<std::string, TestArray>& arrays) {
  Json header = Json::object();
  std::string data;
  for (const auto& [key, array] : arrays) {
    header[key] = {{"dtype", array.dtype},
                   {"shape", array.shape},
                   {"data_offsets", {data.size(), data.size() + array.bytes.size()}}};
    data += array.bytes;
  }
  const std::string text = dump_json(header);
  return bytes_of<uint64_t>(text.size()) + text + data;
}

void write_test_record(const Path& folder, const std::vector<TestLine>& lines) {
  std::filesystem::create_directories(folder);
  std::map<int, std::string> texts;
  int files = 0;
  for (const TestLine& line : lines) {
    Json json = line.json;
    if (!line.arrays.empty()) {
      const std::string name = fmt::format("{}.safetensors", ++files);
      write_file(folder / name, safetensors_bytes(line.arrays));
      json.emplace("file", name);
      json.emplace("key", "data");
    }
    texts[line.rank] += dump_json(json) + "\n";
  }
  for (const auto& [rank, text] : texts)
    write_file(folder / fmt::format("rank-{}.jsonl", rank), text);
}

std::string as_tfrecord(const std::string& content) {
  return with_checksum(bytes_of<uint64_t>(content.size())) + with_checksum(content);
}

std::string scalar_event(const std::string& tag, int step, float value, bool as_tensor) {
  const std::string number =
      as_tensor ? nested(8, "\x08\x01" + nested(5, bytes_of(value))) : "\x15" + bytes_of(value);
  const std::string event = "\x09" + bytes_of(1.0) + "\x10" + varint_of(step) +
                            nested(5, nested(1, nested(1, tag) + number));
  return as_tfrecord(event);
}

}  // namespace fp8check
