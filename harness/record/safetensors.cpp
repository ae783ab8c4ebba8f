#include "harness/record/safetensors.h"

#include <fmt/format.h>

#include <cstring>

#include "harness/record/kernels.h"

namespace fp8check {
namespace {

static_assert(std::endian::native == std::endian::little, "stored numbers are little-endian");

constexpr uint64_t kLargestHeader = uint64_t{100} << 20U;
constexpr const char* kRewriteRemedy = "the trainer must finish writing a file before it names it";

StoredArray parse_stored_array(const std::string& key, const Fields& entry, std::string_view data) {
  StoredArray array{dtype_named(entry.text("dtype")), entry.extents("shape")};
  array.count = product(array.shape);
  const Json& offsets = entry.at("data_offsets");
  if (!offsets.is_array() || offsets.size() != 2 || !offsets[0].is_number_unsigned() ||
      !offsets[1].is_number_unsigned()) {
    entry.refuse(fmt::format("`{}` has no valid `data_offsets`", key));
  }
  const auto begin = offsets[0].get<uint64_t>();
  const auto end = offsets[1].get<uint64_t>();
  if (begin > end || end > data.size()) {
    entry.refuse(fmt::format("the file is cut short: `{}` lies at bytes {} to {} of {}", key, begin,
                             end, data.size()),
                 kRewriteRemedy);
  }
  const auto needed = static_cast<uint64_t>(array.count * width_of(array.dtype));
  if (array.dtype != Dtype::kOther && end - begin != needed) {
    entry.refuse(
        fmt::format("`{}` has {} bytes, but its shape and type take {}", key, end - begin, needed));
  }
  array.data = reinterpret_cast<const uint8_t*>(data.data()) + begin;
  return array;
}

}  // namespace

std::vector<double> values_of(const StoredArray& array) {
  std::vector<double> values(array.count);
  widen(array.dtype, array.data, array.count, values.data());
  return values;
}

StoredArrays parse_safetensors(std::string_view bytes, const Location& where) {
  uint64_t length = 0;
  if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
  if (length > kLargestHeader) {
    throw InputError(where, "this is no safetensors file, or its header is larger than 100 MiB",
                     "write it with safetensors, and split a very large one");
  }
  if (bytes.size() < sizeof length + length) {
    throw InputError(where, "the file is cut short inside its header", kRewriteRemedy);
  }
  const Json header = parse_json(bytes.substr(sizeof length, length), where);
  if (!header.is_object()) throw InputError(where, "the header is no JSON object", kRewriteRemedy);
  StoredArrays arrays;
  for (const auto& [key, entry] : header.get_ref<const Json::object_t&>()) {
    if (key == "__metadata__") continue;
    const Fields fields(entry, "a safetensors entry", where, "the safetensors format");
    arrays.emplace_hint(arrays.end(), key,
                        parse_stored_array(key, fields, bytes.substr(sizeof length + length)));
  }
  return arrays;
}

}  // namespace fp8check
