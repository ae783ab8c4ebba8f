// `fp8check import megatron`: their functional tests become case files, and their goldens ours.
#pragma once

#include <string>
#include <vector>

#include "harness/base/environment.h"
#include "harness/base/text.h"

namespace fp8check {

struct ImportRequest {
  Path tests;      // a test's folder, or any folder above
  Path out = ".";  // gets cases/megatron/ and golden/
  int gpus = 8;
  bool small = false;  // shrink them, into cases/megatron-small/
  bool force = false;  // replace files that differ
};

struct ImportedTest {
  std::string name;
  Path case_file;       // empty where the test was left out
  std::string refusal;  // why it was
  Strings goldens;      // such as "dev on h100"
  Strings dropped;
};

// InputError where `tests` holds none.
std::vector<ImportedTest> import_megatron(const ImportRequest& request,
                                          const Environment& environment);

std::string describe_import(const std::vector<ImportedTest>& tests);

}  // namespace fp8check
