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

 private:
  const StoredArrays& open(const Fields& line);

  Path folder_;
  Record& record_;
  std::map<std::string, StoredArrays> files_;
};

// The `via` of a line; F32 where there is none.
Dtype via_field(const Fields& line);

}  // namespace fp8check
