#include "harness/cases/case_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "harness/cases/discovery.h"
#include "harness/cases/extends.h"

namespace fp8check {
namespace {

void read_tiers(const Node& node, CaseFile& file) {
  const Key tier{.name = "tier", .type = Key::Type::kEnum, .values = tier_names()};
  for (const Node& item : node.items()) file.tiers.push_back(value_text(tier.read(item)));
}

void read_config(const Node& node, CaseFile& file) {
  for (const auto& [key, value] : read_settings(node, file.trainer.keys)) {
    file.config[key] = value;
    file.keys.add_undeclared(key);
  }
  for (const Node& entry : node.entries()) file.places[entry.key] = entry.key_where;
}

void read_matrix(const Node& node, CaseFile& file) {
  file.matrix = node.key_where;
  Problems problems;
  for (const Node& entry : node.entries()) {
    file.keys.add_undeclared(entry.key);  // also if it is wrong, so that its uses are not
    problems.attempt([&] {
      const Axis& axis =
          file.axes.emplace_back(read_axis(entry, file.trainer.keys, file.path.parent_path()));
      for (const auto& [key, where] : axis.places) file.places[key] = where;
      for (const auto& [name, preset] : axis.presets) {
        file.keys.keys[axis.name].type = Key::Type::kEnum;
        file.keys.keys[axis.name].values.push_back(name);
        for (const auto& setting : preset.items()) file.keys.add_undeclared(setting.key());
      }
    });
  }
  problems.throw_if_any();
}

void read_cover(const Node& node, CaseFile& file) {
  if (lower(node.scalar()) == "all") return;
  const auto strength = parse_integer(trim(node.text));
  if (!strength || *strength < 1 || *strength > 6) {
    throw InputError(node.where, fmt::format("`cover` cannot be `{}`", node.text),
                     "use `all`, or a strength from 1 to 6");
  }
  file.strength = static_cast<int>(*strength);
}

void read_exclude(const Node& node, CaseFile& file) {
  for (const Node& item : node.items()) {
    if (item.is_map()) {
      throw InputError(item.where, "`exclude` takes expressions, not rows",
                       "write it as `tp == 2 and fp8 == off`");
    }
    file.exclude.push_back(Expression::parse(item));
  }
}

void read_include(const Node& node, CaseFile& file) {
  for (const Node& row : node.items()) {
    file.include.push_back({read_settings(row, file.keys), row.where});
    for (const Node& entry : row.entries()) {
      file.keys.add_undeclared(entry.key);
      file.places.emplace(entry.key, entry.key_where);
    }
  }
}

void read_expect(const Node& node, CaseFile& file) {
  for (const Node& item : node.items()) {
    item.allow_only({"when", "fails", "says", "reason"}, "an `expect` entry");
    const Node& fails = item.at("fails");
    const Node* says = item.find("says");
    file.expect.push_back({Expression::condition_of(item), fails.scalars(),
                           says != nullptr ? says->scalar() : "", item.at("reason").scalar(),
                           fails.where});
  }
}

double read_seconds(const Node& node) {
  constexpr double kLongestWait = 30 * 24 * 3600;
  const double seconds = node.as_real();
  if (seconds <= 0 || seconds > kLongestWait) {
    throw InputError(node.where, fmt::format("`{}` cannot be {}", node.key, node.text),
                     "give a positive number of seconds, up to 30 days");
  }
  return seconds;
}

void read_golden(const Node& node, CaseFile& file) {
  file.golden = node.as_switch();
  if (file.golden && !file.compares) {
    throw InputError(node.where, "a file with `compare: off` has no goldens",
                     "remove one of the two lines");
  }
}
void read_compare(const Node& node, CaseFile& file) {
  file.compares = node.as_switch();
  if (file.compares) return;
  file.golden = false;
  file.trainer.baseline.clear();
  file.trainer.twin.clear();
}
void read_timeout(const Node& node, CaseFile& file) {
  file.timeout = read_seconds(node);
}
void read_stall(const Node& node, CaseFile& file) {
  file.stall = parse_switch(node.scalar()) == std::optional(false) ? 0 : read_seconds(node);
}

struct CaseFileField {
  std::string_view name;
  void (*read)(const Node&, CaseFile&);
};

// In the order in which they are read: `include` needs the presets of `matrix`, and `golden` needs
// `compare`.
constexpr std::array kCaseFileFields{
    CaseFileField{"tier", read_tiers},      CaseFileField{"config", read_config},
    CaseFileField{"matrix", read_matrix},   CaseFileField{"cover", read_cover},
    CaseFileField{"exclude", read_exclude}, CaseFileField{"include", read_include},
    CaseFileField{"expect", read_expect},   CaseFileField{"compare", read_compare},
    CaseFileField{"golden", read_golden},   CaseFileField{"timeout", read_timeout},
    CaseFileField{"stall", read_stall},
};

Manifest read_trainer(const Node& node, const Path& case_file, const Path& home) {
  if (node.is_map()) return parse_manifest(with_inherited(node, case_file, home), case_file);
  const Path path = find_manifest(node, case_file, home);
  const Node named = read_yaml(path);
  // Another case file stands for the manifest that is written in it.
  const Node* inner = named.is_map() ? named.find("trainer") : nullptr;
  return parse_manifest(
      with_inherited(inner != nullptr && inner->is_map() ? *inner : named, path, home), path);
}

void check_expressions(const CaseFile& file) {
  Problems problems;
  KeyTable listed = file.keys;
  listed.add_undeclared("ranks");
  for (const Expression& rule : file.exclude) problems.attempt([&] { rule.check(listed); });
  const KeyTable placed = with_placement_names(file.keys, file.trainer);
  for (const KnownFailure& known : file.expect) problems.attempt([&] { known.when.check(placed); });

  KeyTable trainers = file.keys;
  for (const Axis& axis : file.axes) {
    if (!axis.presets.empty()) trainers.keys.erase(axis.name);
  }
  for (const Phase& phase : file.trainer.phases) {
    for (const std::string& key : phase.set.keys()) trainers.add_undeclared(key);
  }
  problems.attempt([&] { check_manifest(file.trainer, trainers); });
  problems.throw_if_any();
}

}  // namespace

Strings tier_names() {
  return {"L0", "L1", "L2"};
}

const Axis* CaseFile::find_axis(const std::string& name) const {
  const auto found =
      std::find_if(axes.begin(), axes.end(), [&](const Axis& axis) { return axis.name == name; });
  return found == axes.end() ? nullptr : &*found;
}

bool CaseFile::is_preset_axis(const std::string& name) const {
  const Axis* axis = find_axis(name);
  return axis != nullptr && !axis->presets.empty();
}

std::vector<Json> CaseFile::values_of(const std::string& key) const {
  std::vector<Json> values;
  const auto add = [&](const Json& value) {
    if (!is_in(value, values)) values.push_back(value);
  };
  for (const Axis& axis : axes) {
    if (axis.name == key) std::ranges::for_each(axis.values, add);
    for (const auto& [name, preset] : axis.presets) {
      if (preset.contains(key)) add(preset[key]);
    }
  }
  if (config.contains(key)) add(config[key]);
  for (const IncludedRow& row : include) {
    for (const auto& [name, value] : row.settings) {
      if (name == key) add(value);
    }
  }
  return values;
}

bool CaseFile::varies(const std::string& key) const {
  const auto on_axis = [&](const Axis& axis) { return axis.places.contains(key); };
  const auto in_row = [&](const IncludedRow& row) {
    return std::ranges::any_of(row.settings, [&](const auto& each) { return each.first == key; });
  };
  return std::ranges::any_of(axes, on_axis) || std::ranges::any_of(include, in_row);
}

Json CaseFile::read_setting(const std::string& key, const std::string& text,
                            const Location& where) const {
  // Text alone cannot tell an undeclared `true` from `on`, or "1" from 1: go by the file's values.
  const Key* declared = keys.find(key);
  if (declared != nullptr && declared->type == Key::Type::kUndeclared) {
    const std::vector<Json> known = values_of(key);
    for (const Json& value : known) {
      if (value_text(value) == text) return value;
    }
    const auto as_switch = parse_switch(text);
    if (as_switch && !known.empty() && known.front().is_boolean()) return *as_switch;
  }
  Node node = text.starts_with('[') ? parse_yaml(text, where.file) : scalar_node(text, where);
  node.key = key;
  node.key_where = where;
  return keys.read(node);
}

Path CaseFile::golden_folder() const {
  for (Path folder = path.parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (folder.filename() == "cases") return folder.parent_path() / "golden";
  }
  return path.parent_path() / "golden";
}

std::shared_ptr<const CaseFile> load_case_file(const Path& path, const Path& home,
                                               const Strings& more_keys) {
  const Node root = read_yaml(path);
  const Location start{root.where.file, std::max(root.where.line, 1)};
  if (!root.is_map() || is_manifest(root)) {
    throw InputError(start,
                     root.is_map() ? "this is a trainer's manifest, not a case file"
                                   : "this is no case file: it has no `key: value` lines",
                     "a case file has `trainer:`, `tier:` and usually `matrix:`");
  }
  require_yaml_version(root);
  auto file = std::make_shared<CaseFile>();
  file->path = std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  file->stem = path.stem().string();
  file->matrix = start;

  Problems problems;
  Strings names{"trainer", "version", "description"};
  for (const CaseFileField& field : kCaseFileFields) names.emplace_back(field.name);
  problems.attempt([&] { root.allow_only(names, "a case file"); });
  problems.attempt([&] { file->trainer = read_trainer(root.at("trainer"), file->path, home); });
  file->trainer.keys.passed_as_text = file->trainer.names_in_launch();
  file->keys = file->trainer.keys;
  file->config = file->keys.defaults();
  for (const CaseFileField& field : kCaseFileFields) {
    const Node* value = root.find(field.name);
    if (value != nullptr) problems.attempt([&] { field.read(*value, *file); });
  }
  if (root.find("tier") == nullptr || root.at("tier").items().empty()) {
    problems.add(start, "this case file is in no tier, so no CI job would run it",
                 "add `tier: L0` (every PR), `tier: L1` (on the label) or `tier: L2` (nightly)");
  }
  problems.throw_if_any();
  if (file->keys.open) {
    for (const std::string& key : more_keys) file->keys.add_undeclared(key);
  }
  check_expressions(*file);
  refuse_misspelt_keys(*file);
  return file;
}

std::shared_ptr<const CaseFile> core_case_file(const Path& home) {
  auto file = std::make_shared<CaseFile>();
  file->path = home / "runners" / "reference.yaml";
  file->stem = "reference";
  file->trainer = parse_manifest(read_yaml(file->path), file->path);
  file->keys = file->trainer.keys;
  file->config = file->keys.defaults();
  file->golden = false;
  return file;
}

}  // namespace fp8check
