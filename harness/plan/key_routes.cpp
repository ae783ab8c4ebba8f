#include "harness/plan/key_routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "harness/plan/command.h"
#include "harness/plan/expand.h"

namespace fp8check {
namespace {

constexpr size_t kLargestScript = 1U << 20U;

// Those of the file, of the case, and of its baselines and twins.
std::vector<Json> values_in_play(const Case& subject, const std::string& key) {
  const CaseFile& file = *subject.file;
  std::vector<Json> values = file.values_of(key);
  const auto add = [&](const Json& value) {
    const auto is_same = [&](const Json& other) { return value_text(other) == value_text(value); };
    if (!value.is_null() && std::ranges::none_of(values, is_same)) values.push_back(value);
  };
  add(subject.config[key]);
  for (const ResetRule* rule : file.trainer.rules_that_reset(key)) add(rule->set.literal_of(key));
  return values;
}

bool has_word(std::string_view text, std::string_view word) {
  const auto continues = [&](size_t at) {
    return at < text.size() &&
           (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    if (!continues(at - 1) && !continues(at + word.size())) return true;
  }
  return false;
}

bool vouches_for_config(const Manifest& manifest) {
  return manifest.reads_config || manifest.names_in_launch().contains("config");
}

}  // namespace

Location place_of_key(const Case& subject, const std::string& key) {
  const auto found = subject.file->places.find(key);
  return found != subject.file->places.end() ? found->second : subject.where;
}

std::string KeyRoutes::Launch::scripts() const {
  std::string text;
  for (const std::string& argument : arguments) {
    std::error_code no_file;  // which has the largest size
    if (std::filesystem::file_size(cwd / argument, no_file) <= kLargestScript)
      text += read_tail(cwd / argument, kLargestScript) + "\n";
  }
  return text;
}

KeyRoutes::Launch KeyRoutes::launch_of(const Case& subject, const Config& config,
                                       const DeviceChoice& choice) const {
  const CaseFile& file = *subject.file;
  const Manifest& manifest = file.trainer;
  const RunSpec spec{.id = subject.id,
                     .file = subject.file,
                     .device = choice.device,
                     .transport = choice.transport,
                     .gpus = choice.gpus};
  Launch launch;
  try {
    const TemplateScope scope{{config, &choice.context, &file.keys}, manifest.maps, &environment_};
    for (const Words* words : {&manifest.install, &manifest.install_missing, &manifest.launch})
      launch.whole.push_back(words->all(scope));
    launch.starts_own_ranks = lower(manifest.launch.first(scope).value_or("")) == "once";
    std::vector<PhaseConfig> phases = declared_phases(file, config);
    if (phases.empty()) phases.push_back({nullptr, config});
    for (const auto& [phase, own] : phases) {
      const Command command =
          render_command(spec, {.config = own, .declared = phase}, {.rank = 0}, environment_);
      launch.whole.push_back({command.arguments, command.variables, command.cwd.string()});
      for (const std::string& key : phase != nullptr ? phase->set.keys() : Strings())
        launch.whole.push_back(own[key]);
      std::ranges::copy(command.arguments, std::back_inserter(launch.arguments));
      launch.cwd = command.cwd;
      launch.is_probed = command.variables.contains("FP8CHECK_PROBE");
    }
  } catch (const MissingVariable& missing) {
    launch.whole.push_back(missing.what());
  } catch (const InputError& error) {  // one key was changed alone, so the config may be invalid
    launch.whole.push_back(error.what());
  }
  return launch;
}

// A `when` that never holds, or a map that spells two values alike, passes nothing.
bool KeyRoutes::is_passed(const Case& subject, const DeviceChoice& choice,
                          const std::string& key) const {
  if (!subject.file->trainer.names_in_launch().contains(key)) return false;
  const std::vector<Json> values = values_in_play(subject, key);
  const auto shows_it = [&](const Case& row) {
    Config config = row.config;
    const Json own = launch_of(row, config, choice).whole;
    return std::ranges::any_of(values, [&](const Json& value) {
      config[key] = value;
      return launch_of(row, config, choice).whole != own;
    });
  };
  if (values.size() < 2 || shows_it(subject)) return true;
  std::vector<Case> rows;
  try {
    expand(subject.file, {}, rows);
  } catch (const InputError&) {
    return false;  // the file has cases only with the keys that the command line sets
  }
  return std::ranges::any_of(rows, shows_it);
}

// Frameworks take spare ranks for `dp`. Any other axis that is not passed needs a script that asks
// for the number of ranks, and that number can stand for one axis only.
bool KeyRoutes::is_told_by_world_size(const Case& subject, const DeviceChoice& choice,
                                      const std::string& key) const {
  const Manifest& manifest = subject.file->trainer;
  const std::set<std::string> sources = rank_sources(manifest);
  const auto needs_telling = [&](const std::string& name) {
    const auto is_above_one = [](const Json& value) { return value_text(value) != "1"; };
    return subject.config.contains(name) && !is_passed(subject, choice, name) &&
           std::ranges::any_of(values_in_play(subject, name), is_above_one);
  };
  if (!sources.contains(key)) return false;
  if (!manifest.ranks.absent() || !needs_telling(key)) return true;
  if (key != (needs_telling("dp") ? "dp" : *std::ranges::find_if(sources, needs_telling)))
    return false;
  const Launch launch = launch_of(subject, subject.config, choice);
  if ((key == "dp" && !launch.starts_own_ranks) || manifest.names_in_launch().contains("ranks"))
    return true;
  const std::string scripts = lower(launch.scripts());
  return scripts.empty() || scripts.find("world_size") != std::string::npos ||
         has_word(scripts, "fp8check_ranks");
}

// A script may open FP8CHECK_CONFIG just for `capture` or `perturb`, and take its options as flags.
// It cannot then read a key whose name it does not hold.
void KeyRoutes::refuse_if_unread(const Case& subject, const DeviceChoice& choice,
                                 const std::string& key) const {
  const CaseFile& file = *subject.file;
  const auto is_key = [&](const std::string& name) { return subject.config.contains(name); };
  const auto is_counted = [&](const Feature& feature) {
    return feature.ran.names().contains(key) || feature.when.names().contains(key);
  };
  if (std::ranges::none_of(file.trainer.names_in_arguments(), is_key) ||
      std::ranges::any_of(file.trainer.features, is_counted)) {
    return;
  }
  const std::string scripts = launch_of(subject, subject.config, choice).scripts();
  if (has_word(scripts, key) || !has_word(scripts, "FP8CHECK_CONFIG")) return;
  throw InputError(place_of_key(subject, key),
                   fmt::format("`{}` never reaches the trainer: its command is the same at every "
                               "value, and its script does not name the key",
                               key),
                   fmt::format("pass `{{{}}}` in the manifest's `command` or `env`; if the trainer "
                               "takes it from $FP8CHECK_CONFIG, add `reads_config: on`",
                               key));
}

Route KeyRoutes::find_route(const Case& subject, const DeviceChoice& choice,
                            const std::string& key) const {
  const Manifest& manifest = subject.file->trainer;
  if (is_in(key, harness_keys()) || subject.file->is_preset_axis(key)) return Route::kNone;
  if (vouches_for_config(manifest)) return Route::kConfigFile;
  if (is_passed(subject, choice, key)) return Route::kLaunch;
  if (key == "seed" && launch_of(subject, subject.config, choice).is_probed) return Route::kNone;

  if (is_told_by_world_size(subject, choice, key)) return Route::kWorldSize;
  if (values_in_play(subject, key).size() > 1) {
    refuse_if_unread(subject, choice, key);
  } else if (manifest.names().contains(key)) {
    return Route::kNone;  // a constant that the manifest's rules read
  }
  return Route::kConfigFile;
}

Route KeyRoutes::route(const Case& subject, const DeviceChoice& choice, const std::string& key) {
  const std::pair place(subject.file.get(), key);
  if (!routes_.contains(place)) routes_.emplace(place, find_route(subject, choice, key));
  return routes_[place];
}

Strings KeyRoutes::keys_in_config_file(const Case& subject, const DeviceChoice& choice) {
  Strings keys;
  if (vouches_for_config(subject.file->trainer)) return keys;
  for (const auto& [key, value] : subject.config.get_ref<const Json::object_t&>()) {
    const Key* declared = subject.file->keys.find(key);
    const bool is_plain = declared != nullptr && declared->default_value == value;
    if (!is_plain && route(subject, choice, key) == Route::kConfigFile) keys.push_back(key);
  }
  return keys;
}

Strings KeyRoutes::differences(const Case& subject, const Config& other,
                               const DeviceChoice& choice) {
  const std::set<std::string> sources = rank_sources(subject.file->trainer);
  Strings keys, in_launch;
  for (const auto& [key, value] : subject.config.get_ref<const Json::object_t&>()) {
    if (other[key] == value) continue;
    const bool must_show = !sources.contains(key) && route(subject, choice, key) == Route::kLaunch;
    (must_show ? in_launch : keys).push_back(key);
  }
  if (in_launch.empty()) return keys;
  // A key may act only beside another, or give way to it: try each from both ends.
  const Json ours = launch_of(subject, subject.config, choice).whole;
  const Json theirs = launch_of(subject, other, choice).whole;
  for (const std::string& key : in_launch) {
    Config without = subject.config, with = other;
    std::swap(without[key], with[key]);
    if (ours != theirs && (launch_of(subject, without, choice).whole != ours ||
                           launch_of(subject, with, choice).whole != theirs)) {
      keys.push_back(key);
    }
  }
  std::ranges::sort(keys);
  return keys;
}

}  // namespace fp8check
