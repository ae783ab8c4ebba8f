#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/record/fields.h"
#include "harness/record/formats.h"

namespace fp8check {

// An array in a safetensors file. It points into the file's bytes.
struct StoredArray {
  Dtype dtype = Dtype::kOther;
  Extents shape;
  int64_t count = 0;
  const uint8_t* data = nullptr;
};

std::vector<double> values_of(const StoredArray& array);

using StoredArrays = std::map<std::string, StoredArray>;

// InputError at `where` unless every array lies inside `bytes` and has the size of its shape.
StoredArrays parse_safetensors(std::string_view bytes, const Location& where);

}  // namespace fp8check
