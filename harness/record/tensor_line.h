// Turns a record's `tensor` lines into pieces.
#pragma once

#include <map>
#include <string>

#include "harness/record/record.h"
#include "harness/record/safetensors.h"

namespace fp8check {

class TensorLines {
 public:
  TensorLines(Path folder, Record& record) : folder_(std::move(folder)), record_(record) {}

  // Adds the line's piece to the record, and says to which tensor. InputError for a bad line.
  TensorKey add(const Fields& line, int rank);
  // That the line's `file` and this field name.
  const StoredArray& array_of(const Fields& line, const char* field = "key");
  // After the last line. If none stated an `order`, modules ran in the order of their first lines.
  void order_by_lines();

 private:
  const StoredArrays& open(const Fields& line);

  Path folder_;
  Record& record_;
  std::map<std::string, StoredArrays> files_;
  Strings modules_;  // in the order of their first lines
};

// The `via` of a line; F32 where there is none.
Dtype via_field(const Fields& line);

}  // namespace fp8check
