#include "base/safetensors.h"

#include <ATen/EmptyTensor.h>

#include <array>
#include <bit>

#include "base/error.h"
#include "base/placement.h"

namespace reference {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

// A stream makes a system call for each write of more than 1 KiB, whatever its buffer.
constexpr size_t kWrittenAtOnce = 1 << 16;

constexpr std::array<std::pair<at::ScalarType, std::string_view>, 7> kFileTypes{{
    {at::kDouble, "F64"},
    {at::kFloat, "F32"},
    {at::kBFloat16, "BF16"},
    {at::kByte, "U8"},
    {at::kLong, "I64"},
    {at::kFloat8_e4m3fn, "F8_E4M3"},
    {at::kFloat8_e5m2, "F8_E5M2"},
}};

at::ScalarType scalar_type_of(const std::string& name) {
  for (const auto& [type, known] : kFileTypes) {
    if (known == name) return type;
  }
  fail("the type ", name, " is unknown");
}

// What a header says of one tensor.
struct HeaderEntry {
  at::ScalarType type;
  std::vector<int64_t> shape;
  uint64_t begin;  // in the data, which follows the header
  uint64_t end;
};

HeaderEntry parse_entry(const nlohmann::json& json) {
  const auto [begin, end] = json.at("data_offsets").get<std::array<uint64_t, 2>>();
  HeaderEntry entry{scalar_type_of(json.at("dtype")), json.at("shape").get<std::vector<int64_t>>(),
                    begin, end};
  at::detail::check_size_nonnegative(entry.shape);
  const size_t bytes =
      at::detail::computeStorageNbytesContiguous(entry.shape, c10::elementSize(entry.type));
  if (begin > end || bytes != end - begin) fail("its size does not fit its shape");
  return entry;
}

void append_list(std::string& text, at::IntArrayRef numbers) {
  text += '[';
  for (const int64_t number : numbers) {
    if (text.back() != '[') text += ',';
    text += std::to_string(number);
  }
  text += ']';
}

}  // namespace

std::string_view file_type_of(at::ScalarType type) {
  for (const auto& [known, name] : kFileTypes) {
    if (known == type) return name;
  }
  fail("a ", type, " tensor cannot be stored");
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const nlohmann::json& metadata) {
  // Written as text: a record has thousands of entries, and building each as JSON is slow.
  std::string text = metadata.is_null() ? "{" : R"({"__metadata__":)" + metadata.dump();
  std::vector<Tensor> contents;
  int64_t offset = 0;
  for (const auto& [key, tensor] : tensors) {
    const int64_t end = offset + tensor.numel() * tensor.element_size();
    if (text.size() > 1) text += ',';
    text.append(nlohmann::json(key).dump()).append(R"(:{"dtype":")");
    text.append(file_type_of(tensor.scalar_type())).append(R"(","shape":)");
    append_list(text, tensor.sizes());
    append_list(text.append(R"(,"data_offsets":)"), {offset, end});
    text += '}';
    contents.push_back(tensor);
    offset = end;
  }
  text += '}';
  text.resize(round_up(std::ssize(text), 8), ' ');
  const uint64_t length = text.size();

  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&length), sizeof length);
  for (const Tensor& host : to_host(std::move(contents))) {
    text.append(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
    if (text.size() < kWrittenAtOnce) continue;
    file << text;
    text.clear();
  }
  file << text;
  file.close();
  if (!file) fail("cannot write ", path.string(), ": ", system_cause());
}

SafetensorsReader::SafetensorsReader(const std::filesystem::path& path)
    : path_(path), file_(path, std::ios::binary) {
  if (!file_) reject(system_cause());
  const uint64_t size = std::filesystem::file_size(path);
  uint64_t length = 0;
  file_.read(reinterpret_cast<char*>(&length), sizeof length);
  if (!file_ || length > size - sizeof length) reject("it ends inside its header");
  std::string text(length, ' ');
  file_.read(text.data(), std::ssize(text));
  header_ = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header_.is_object()) reject("its header is not a JSON object");
  data_start_ = sizeof length + length;
  data_size_ = size - data_start_;
}

std::string SafetensorsReader::metadata(const std::string& name) const {
  const auto all = header_.find("__metadata__");
  if (all == header_.end() || !all->contains(name) || !all->at(name).is_string())
    reject("it has no metadata '" + name + "'");
  return all->at(name);
}

Tensor SafetensorsReader::read(const std::string& key) {
  if (!header_.contains(key)) reject("it has no tensor '" + key + "'");
  HeaderEntry entry{};
  try {
    entry = parse_entry(header_[key]);
  } catch (const std::exception& error) {
    reject("the header's entry for '" + key + "' is damaged: " + message_of(error));
  }
  if (entry.end > data_size_) reject("it ends inside the tensor '" + key + "'");
  Tensor tensor = at::empty(entry.shape, entry.type);
  file_.seekg(static_cast<std::streamoff>(data_start_ + entry.begin));
  file_.read(static_cast<char*>(tensor.data_ptr()), static_cast<std::streamsize>(tensor.nbytes()));
  if (!file_) reject(system_cause());
  return tensor;
}

void SafetensorsReader::reject(const std::string& cause) const {
  fail("cannot read ", path_.string(), ": ", cause);
}

}  // namespace reference
