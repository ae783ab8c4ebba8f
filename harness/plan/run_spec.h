// One training run, fully resolved: how it starts, and what its requested config implies.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/cases/config.h"
#include "harness/cases/expectations/core_mapping.h"
#include "harness/cases/expectations/optimizer.h"
#include "harness/cases/expectations/recipe_rule.h"
#include "harness/cases/expectations/tolerance.h"

namespace fp8check {

struct CaseFile;
struct Phase;
struct RunSpec;

// One launch. Most runs have one; a resume test has two.
struct PhaseSpec {
  std::string name;
  Config config;  // the run's, with this phase's overrides
  int ranks = 1;
  bool starts_own_ranks = false;    // `launch: once`
  int first_step = 1;               // 0: not stated
  int last_step = 0;                // 0: not stated
  const Phase* declared = nullptr;  // in the manifest; null for a plain launch
  int traced_step = 0;              // whose modules are to be traced, after a failure
  Path routes;                      // the record of a run whose routing this one takes over
};

struct FeatureRule {
  std::string name;
  bool wanted = true;            // false: it must not have run
  std::optional<int64_t> count;  // the exact sum over ranks and phases, where it is stated
  std::string log_pattern;       // evidence from the log, for a trainer that writes no record
};

// A Python package that fp8check installed for a run.
struct InstalledPackage {
  std::string name;
  std::string version;
  Path folder;
  bool replaces = false;  // it goes before the user's PYTHONPATH, and not after
};

// A case's request for the `reference` check.
struct RepeatByCore {
  CoreMapping mapping;
  std::shared_ptr<const RunSpec> core;  // null if there is an obstacle
  std::string obstacle;
};

struct RunSpec {
  std::string id;
  std::shared_ptr<const CaseFile> file;
  std::string trainer;  // the manifest's name
  Config config;        // with defaults; never `device` or `transport`
  std::string device;
  std::string transport;
  int ranks = 1;   // of the widest phase
  int gpus = 0;    // that it runs on here
  int cores = 1;   // that it keeps busy
  Config context;  // the device choice's, in which `gpus` is the machine's count
  bool exact = false;
  int perturb = 0;           // 1 and up in the runs that measure noise
  std::vector<int> capture;  // steps whose tensors are wanted, ascending
  std::vector<PhaseSpec> phases;
  std::vector<InstalledPackage> packages;
  std::vector<std::string> keys_in_config_file;  // lost unless the trainer opens FP8CHECK_CONFIG

  // From the manifest, with conditions and templates resolved.
  Json metrics = "record";         // a reader's name, or an object with `reader`
  std::vector<RecipeRule> recipe;  // those whose `when` holds, in order
  std::optional<StatedOptimizer> optimizer;
  Tolerances tolerance;
  std::optional<RepeatByCore> reference;
  std::vector<FeatureRule> features;
  std::set<std::string> required_checks;  // these fail where they find no evidence
  Location manifest;                      // of `metrics`
  Location checks_at;

  // The config less its default values, with input files replaced by digests of their content.
  Config golden_key;
  std::optional<Path> golden_folder;         // absent with `golden: off`
  std::string harness_command = "fp8check";  // for the remedy of a missing golden
};

}  // namespace fp8check
