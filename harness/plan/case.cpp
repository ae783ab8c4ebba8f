#include "harness/plan/case.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "harness/plan/case_id.h"

namespace fp8check {
namespace {

constexpr int64_t kMostRanks = 16384;
constexpr std::array kParallelAxes{"tp", "pp", "dp", "cp"};

// The value of an axis that an id leaves out.
Json plain_value(const Axis& axis, const Config& others) {
  return others.contains(axis.name) ? others[axis.name] : axis.values.front();
}

Settings in_id_order(const CaseFile& file, const Settings& settings) {
  std::map<std::string, Json> given;
  for (const auto& [key, value] : settings) given[key] = value;
  std::optional<Config> partial;
  Settings ordered;
  ordered.reserve(std::max(given.size(), file.axes.size()));
  for (const Axis& axis : file.axes) {
    if (auto found = given.extract(axis.name)) {
      ordered.emplace_back(axis.name, std::move(found.mapped()));
      continue;
    }
    if (!partial) partial = config_with(file, settings);
    ordered.emplace_back(axis.name, plain_value(axis, *partial));
  }
  ordered.insert(ordered.end(), given.begin(), given.end());
  return ordered;
}

void require_every_key(const Case& subject) {
  for (const auto& [name, key] : subject.file->keys.keys) {
    if (key.required && !subject.config.contains(name)) {
      throw InputError(subject.where, fmt::format("`{}` is not set, and has no default", name),
                       "set it under `config`");
    }
  }
}

// Marks `subject` invalid if a rule refuses `config`, which is its own or one of its phases'.
bool apply_invalid_rules(Case& subject, const Config& config) {
  const CaseFile& file = *subject.file;
  for (const InvalidRule& rule : file.trainer.invalid) {
    if (!holds_with_ranks(rule.when, file, config)) continue;
    Config context = Config::object();
    if (rule.reason.names().contains("ranks")) context["ranks"] = ranks_of(file, config);
    const TemplateScope scope{{config, &context, &file.keys}, file.trainer.maps};
    subject.invalid = {{}, rule.reason.describe(scope), rule.remedy.describe(scope)};
    subject.broken_rule = &rule;
    subject.ranks = 0;
    return true;
  }
  return false;
}

}  // namespace

Config config_with(const CaseFile& file, const Settings& settings) {
  Config config = file.config;
  for (const auto& [key, value] : settings) {
    if (file.is_preset_axis(key)) config.update(file.find_axis(key)->presets.at(value_text(value)));
  }
  for (const auto& [key, value] : settings) config[key] = value;
  return config;
}

std::vector<PhaseConfig> declared_phases(const CaseFile& file, const Config& config) {
  std::vector<PhaseConfig> phases;
  const TemplateScope scope{{config, nullptr, &file.keys}, file.trainer.maps};
  for (const Phase& phase : file.trainer.phases) {
    if (!holds_with_ranks(phase.when, file, config)) continue;
    phases.push_back({&phase, config});
    for (const auto& [key, value] : phase.set.resolve(scope, file.trainer.keys)) {
      phases.back().config[key] = value;
    }
  }
  return phases;
}

std::set<std::string> rank_sources(const Manifest& manifest) {
  if (manifest.ranks.absent()) return {kParallelAxes.begin(), kParallelAxes.end()};
  return manifest.ranks.names();
}

int ranks_of(const CaseFile& file, const Config& config) {
  const Expression& stated = file.trainer.ranks;
  int64_t ranks = 1;
  if (!stated.absent()) {
    ranks = stated.integer({config, nullptr, &file.keys});
  } else {
    for (const char* axis : kParallelAxes) {
      const auto size = config.find(axis);
      if (size == config.end()) continue;
      const auto number = parse_integer(value_text(*size));
      if (!number || *number < 1) {
        throw InputError(file.matrix, fmt::format("`{}` cannot be `{}`", axis, value_text(*size)),
                         "use a whole number from 1, or state `ranks` in the manifest");
      }
      ranks *= std::min(*number, kMostRanks + 1);
    }
  }
  if (ranks < 1 || ranks > kMostRanks) {
    throw InputError(stated.absent() ? file.matrix : stated.where(),
                     ranks < 1 ? "a case has no rank" : "a case has too many ranks",
                     fmt::format("use 1 to {} ranks", with_commas(kMostRanks)));
  }
  return static_cast<int>(ranks);
}

bool holds_with_ranks(const Expression& rule, const CaseFile& file, const Config& config) {
  if (rule.text().find("ranks") == std::string::npos) {
    return rule.holds({config, nullptr, &file.keys});
  }
  const Config context = {{"ranks", ranks_of(file, config)}};
  return rule.holds({config, &context, &file.keys});
}

Case make_case(std::shared_ptr<const CaseFile> file, const Settings& settings) {
  Case result{.file = std::move(file)};
  const CaseFile& source = *result.file;
  result.settings = in_id_order(source, settings);
  result.id = format_id(source.stem, result.settings);
  result.config = config_with(source, result.settings);
  result.where = source.matrix;
  require_every_key(result);
  if (apply_invalid_rules(result, result.config)) return result;
  const std::vector<PhaseConfig> phases = declared_phases(source, result.config);
  if (phases.empty()) result.ranks = ranks_of(source, result.config);
  for (const PhaseConfig& phase : phases) {
    if (apply_invalid_rules(result, phase.config)) return result;
    result.ranks = std::max(result.ranks, ranks_of(source, phase.config));
  }
  return result;
}

Case Case::with(const Settings& changes) const {
  Settings merged = settings;
  merged.insert(merged.end(), changes.begin(), changes.end());
  Case changed = make_case(file, merged);

  // An id names only what differs from the axes' own values, so equal cases get equal ids.
  Settings needed(changed.settings.begin(),
                  changed.settings.begin() + static_cast<ptrdiff_t>(file->axes.size()));
  const Config plain = config_with(*file, needed);
  for (size_t i = needed.size(); i < changed.settings.size(); ++i) {
    const auto& [key, value] = changed.settings[i];
    const auto is_changed = [&name = key](const auto& change) { return change.first == name; };
    const bool restored = plain.contains(key) && plain[key] == value &&
                          std::any_of(changes.begin(), changes.end(), is_changed);
    if (!restored) needed.push_back(changed.settings[i]);
  }
  changed.settings = std::move(needed);
  changed.id = format_id(file->stem, changed.settings);
  changed.where = where;
  return changed;
}

void Case::require_valid() const {
  if (invalid) throw InputError(where, id + " is invalid: " + invalid->cause, invalid->remedy);
}

}  // namespace fp8check
