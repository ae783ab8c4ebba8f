// A trainer's manifest; see docs/trainers.md.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/cases/conditional.h"

namespace fp8check {

struct InvalidRule {
  Expression when;
  Template reason;
  Template remedy;
};

struct ResetRule {
  Expression when;
  Overrides set;
  std::string reason;  // why its keys are not compared where `when` does not hold
  Location where;
};

struct Transport {
  std::string name;
  Strings devices;
  Expression is_default;
  bool one_gpu = false;
};

// As pip takes it: ">=0.15,<0.21". Empty for any version.
struct VersionRange {
  std::string text;
  Location where;
};

struct Requirement {
  Expression when;
  Expression gpus;
  double compute_capability = 0;
  std::map<std::string, VersionRange> packages;
  std::optional<Template> refusal;
  std::optional<Template> reason;
};

struct Phase {
  std::string name;
  Expression when;
  Overrides set;
  Words args;
  Expression first_step;
  Expression last_step;
};

struct Feature {
  std::string name;
  Expression when;
  Expression ran;
  Expression count;
  std::string pattern;
};

struct Manifest {
  std::string name;
  Location where;
  Path path;  // absolute; the case file's for an inline manifest

  Words command;
  std::map<std::string, Words> env;
  Words cwd;
  bool reads_config = false;  // the trainer takes its keys from FP8CHECK_CONFIG
  ValueMaps maps;
  Words launch;
  Words worker;
  Words install;          // NAME==VERSION, in the place of the user's
  Words install_missing;  // the same, where the user's Python has no such package
  Expression ranks;
  Expression cores;
  int runs_per_gpu = 1;
  std::vector<Transport> transports;
  bool declares_transports = false;
  std::vector<Phase> phases;

  KeyTable keys;
  std::vector<InvalidRule> invalid;
  std::vector<Requirement> requirements;
  std::vector<ResetRule> baseline;
  std::vector<ResetRule> twin;
  Strings evaluation_keys;  // that the baseline resets, but that ask for evaluations
  Location evaluation_keys_at;

  Structure metrics;
  Structure optimizer;
  Structure tolerance;
  Structure recipe;
  Structure probe;
  Structure reference;
  std::vector<Feature> features;
  Words checks;

  Path folder() const { return path.parent_path(); }
  // The names that `command` and the phases' `args` use; those that anything which is started
  // depends on; and those of every expression and template.
  std::set<std::string> names_in_arguments() const;
  std::set<std::string> names_in_launch() const;
  std::set<std::string> names() const;
  // Those of `baseline` and `twin`.
  std::vector<const ResetRule*> rules_that_reset(const std::string& key) const;
};

// `node` is the whole of the file `path`, or the `trainer` of that case file.
Manifest parse_manifest(const Node& node, const Path& path);

// Refuses expressions that use a key or value that is not in `keys`, and any field of `recipe`,
// `optimizer` or `tolerance` that makes no sense.
void check_manifest(const Manifest& manifest, const KeyTable& keys);

// `keys`, and the names that describe where a case runs: `ranks`, `device`, `transport`, `gpus`.
KeyTable with_placement_names(KeyTable keys, const Manifest& manifest);

// Refuses a `version` that is newer than this release's case and manifest formats.
void require_yaml_version(const Node& document);

}  // namespace fp8check
