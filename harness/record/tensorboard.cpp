// A file is a list of TFRecords: length, its checksum, an Event in protobuf, its checksum. Field
// numbers are those of event.proto, summary.proto and tensor.proto.
#include "harness/record/tensorboard.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "harness/record/mapped_file.h"

namespace fp8check {
namespace {

constexpr size_t kEventHeader = 12;
constexpr size_t kEventFooter = 4;

constexpr std::array<uint32_t, 256> kCastagnoli = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) != 0 ? 0x82F63B78U : 0);
    table[byte] = crc;
  }
  return table;
}();

template <typename Number>
Number little_endian(std::string_view bytes) {
  Number number{};
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

// The masked CRC-32C.
uint32_t checksum_of(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = kCastagnoli[(crc ^ byte) & 0xFFU] ^ (crc >> 8U);
  return std::rotr(~crc, 15) + 0xA282EAD8U;
}

// Whether the first `length` bytes are followed by their checksum.
bool has_checksum(std::string_view bytes, size_t length) {
  return checksum_of(bytes.substr(0, length)) == little_endian<uint32_t>(bytes.substr(length));
}

struct ProtoField {
  uint64_t number = 0;
  uint64_t integer = 0;    // of a varint
  std::string_view bytes;  // of any other type
};

class ProtoMessage {
 public:
  ProtoMessage(std::string_view bytes, const Location& where) : rest_(bytes), where_(where) {}

  std::optional<ProtoField> next() {
    if (rest_.empty()) return std::nullopt;
    const uint64_t tag = varint();
    const uint64_t type = tag & 7U;
    if (type == 0) return ProtoField{tag >> 3U, varint()};
    if (type != 1 && type != 2 && type != 5) refuse();
    return ProtoField{tag >> 3U, 0, take(type == 1 ? 8 : type == 5 ? 4 : varint())};
  }

  ProtoMessage inside(const ProtoField& field) const { return {field.bytes, where_}; }

 private:
  [[noreturn]] void refuse() const {
    throw InputError(where_, "a record holds no TensorBoard event",
                     "check that this is an event file");
  }

  std::string_view take(uint64_t length) {
    if (length > rest_.size()) refuse();
    const std::string_view bytes = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return bytes;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<unsigned char>(take(1)[0]);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    refuse();
  }

  std::string_view rest_;
  const Location& where_;
};

// A TensorProto's value, if it is one float or one double.
std::optional<double> scalar_of_tensor(ProtoMessage tensor) {
  constexpr uint64_t kFloat = 1;
  constexpr uint64_t kDouble = 2;
  uint64_t type = 0;
  std::string_view data;
  while (const auto field = tensor.next()) {
    if (field->number == 1) type = field->integer;
    if (field->number >= 4 && field->number <= 6) data = field->bytes;  // content, floats, doubles
  }
  if (type == kFloat && data.size() == sizeof(float)) return little_endian<float>(data);
  if (type == kDouble && data.size() == sizeof(double)) return little_endian<double>(data);
  return std::nullopt;
}

void read_summary_value(ProtoMessage value, int step, Metrics& metrics) {
  std::string_view tag;
  std::optional<double> scalar;
  while (const auto field = value.next()) {
    if (field->number == 1) tag = field->bytes;
    if (field->number == 2 && field->bytes.size() == 4) scalar = little_endian<float>(field->bytes);
    if (field->number == 8) scalar = scalar_of_tensor(value.inside(*field));
  }
  // Megatron repeats each scalar with the sample count in place of the step.
  if (scalar && !tag.ends_with(" vs samples")) metrics[metric_name(tag)][step] = {*scalar};
}

void read_event(ProtoMessage event, Metrics& metrics) {
  uint64_t step = 0;
  ProtoField summary_field;
  while (const auto field = event.next()) {
    if (field->number == 2) step = field->integer;
    if (field->number == 5) summary_field = *field;
  }
  if (step > kLastForeignStep) return;  // a count of samples or tokens
  ProtoMessage summary = event.inside(summary_field);
  while (const auto field = summary.next()) {
    if (field->number != 1) continue;
    read_summary_value(summary.inside(*field), static_cast<int>(step), metrics);
  }
}

}  // namespace

bool is_event_file(std::string_view bytes) {
  return bytes.size() >= kEventHeader && has_checksum(bytes, sizeof(uint64_t));
}

void parse_events(std::string_view bytes, const Location& where, Metrics& metrics) {
  for (std::string_view rest = bytes; rest.size() >= kEventHeader + kEventFooter;) {
    const auto length = little_endian<uint64_t>(rest);
    const bool whole = length <= rest.size() - kEventHeader - kEventFooter;
    if (!is_event_file(rest) || (whole && !has_checksum(rest.substr(kEventHeader), length))) {
      throw InputError(
          where,
          fmt::format("the record at byte {} fails its checksum", bytes.size() - rest.size()),
          "the file is damaged, or is no TensorBoard file");
    }
    if (!whole) return;
    read_event({rest.substr(kEventHeader, length), where}, metrics);
    rest.remove_prefix(kEventHeader + length + kEventFooter);
  }
}

std::string with_new_checksums(std::string bytes) {
  for (size_t at = 0; bytes.size() - at >= kEventHeader + kEventFooter;) {
    const std::string_view rest = std::string_view(bytes).substr(at);
    const auto length = little_endian<uint64_t>(rest);
    if (length > rest.size() - kEventHeader - kEventFooter) break;
    const uint32_t checksum = checksum_of(rest.substr(kEventHeader, length));
    at += kEventHeader + length + kEventFooter;
    std::memcpy(&bytes[at - kEventFooter], &checksum, kEventFooter);
  }
  return bytes;
}

std::vector<Path> event_files(const Path& path) {
  std::error_code missing;
  if (std::filesystem::is_regular_file(path, missing)) return {path};
  if (!std::filesystem::is_directory(path, missing)) return {};
  std::vector<Path> files = files_at(path);
  std::erase_if(files, [](const Path& file) {
    const std::string name = file.filename().string();
    return name.find("tfevents") == name.npos || name.starts_with('.');
  });
  // A name starts with the time of its creation.
  std::sort(files.begin(), files.end(), [](const Path& a, const Path& b) {
    return std::pair(a.filename(), a) < std::pair(b.filename(), b);
  });
  return files;
}

void refuse_no_events(const Path& path) {
  throw InputError({display_path(path)}, "there is no TensorBoard event file here",
                   "point the trainer's TensorBoard folder at {out}, or set the reader's `path`");
}

Metrics read_tensorboard(const Path& path) {
  const std::vector<Path> files = event_files(path);
  if (files.empty()) refuse_no_events(path);
  Metrics metrics;
  for (const Path& file : files) {
    parse_events(MappedFile(file).bytes(), {display_path(file)}, metrics);
  }
  return metrics;
}

}  // namespace fp8check
