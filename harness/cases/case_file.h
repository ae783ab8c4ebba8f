// A case file; see docs/cases.md.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/cases/manifest.h"

namespace fp8check {

struct Axis {
  std::string name;
  std::vector<Json> values;
  std::map<std::string, Config> presets;   // by name; empty for an axis that is a key
  std::map<std::string, Location> places;  // of the keys that it sets
};

struct IncludedRow {
  Settings settings;
  Location where;
};

struct KnownFailure {
  Expression when;
  Strings checks;
  std::string says;  // a part of the message of some failure of these checks; may be empty
  std::string reason;
  Location where;
};

struct CaseFile {
  Path path;  // absolute
  std::string stem;
  Strings tiers;
  Manifest trainer;
  // The trainer's keys, the undeclared ones that the file uses, and its preset axes.
  KeyTable keys;
  Config config;  // the trainer's defaults, under the file's `config`
  std::vector<Axis> axes;
  Location matrix;   // or the file's start, if it has none
  int strength = 0;  // 0: every row
  std::vector<Expression> exclude;
  std::vector<IncludedRow> include;
  std::vector<KnownFailure> expect;
  bool golden = true;
  bool compares = true;  // else a crash test, with no baseline, twin or golden
  double timeout = 600;
  std::optional<double> stall;             // 0: off; absent: by the run's own pace
  std::map<std::string, Location> places;  // of each key that the file sets

  const Axis* find_axis(const std::string& name) const;
  bool is_preset_axis(const std::string& name) const;
  // The distinct values that the file's rows can give a key.
  std::vector<Json> values_of(const std::string& key) const;
  // Whether the matrix, a preset or an `include` row sets it.
  bool varies(const std::string& key) const;
  // A value typed on the command line or in an id.
  Json read_setting(const std::string& key, const std::string& text, const Location& where) const;
  // `golden` beside the nearest folder named `cases`, or else beside the file.
  Path golden_folder() const;
};

Strings tier_names();

// Refuses a key that looks like a misspelling, with which a case would be judged less closely or
// compared with nothing.
void refuse_misspelt_keys(const CaseFile& file);

// `home` holds the shipped runners/. `more_keys` are those that ids and --set will add.
std::shared_ptr<const CaseFile> load_case_file(const Path& path, const Path& home,
                                               const Strings& more_keys = {});

// A file with no matrix for the shipped reference trainer, which repeats other trainers' runs.
std::shared_ptr<const CaseFile> core_case_file(const Path& home);

// One entry of `matrix`. Preset files are relative to `folder`.
Axis read_axis(const Node& entry, const KeyTable& keys, const Path& folder);

// A mapping of config keys, with every problem reported at once.
Settings read_settings(const Node& mapping, const KeyTable& keys);

}  // namespace fp8check
