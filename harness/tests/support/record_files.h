// Writes records and event files for tests, with none of the harness's own code.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/base/json.h"

namespace fp8check {

struct TestArray {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string bytes;
};

template <typename Element>
TestArray test_array(std::string dtype, std::vector<int64_t> shape,
                     const std::vector<Element>& values) {
  const auto* first = reinterpret_cast<const char*>(values.data());
  return {std::move(dtype), std::move(shape), {first, first + values.size() * sizeof(Element)}};
}

std::string safetensors_bytes(const std::map<std::string, TestArray>& arrays);

// A line of a rank's record. With `arrays`, it gets a file of its own, and the key "data".
struct TestLine {
  int rank = 0;
  Json json;
  std::map<std::string, TestArray> arrays;
};

void write_test_record(const Path& folder, const std::vector<TestLine>& lines);

// With its length and checksums.
std::string as_tfrecord(const std::string& content);
// One TFRecord that holds an event with one scalar: as `simple_value`, or else as a tensor.
std::string scalar_event(const std::string& tag, int step, float value, bool as_tensor = false);

}  // namespace fp8check
