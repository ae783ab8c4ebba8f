#include "harness/plan/resolve.h"

#include <fmt/format.h>

#include <algorithm>

namespace fp8check {
namespace {

constexpr size_t kLargestInputFile = size_t{1} << 30U;

Config without_preset_names(const CaseFile& file, Config config) {
  for (const Axis& axis : file.axes) {
    if (!axis.presets.empty()) config.erase(axis.name);
  }
  return config;
}

bool is_input_path(const CaseFile& file, const std::string& name, const Json& value) {
  const Key* key = file.keys.find(name);
  return key != nullptr && key->type == Key::Type::kPath && !value_text(value).empty();
}

Path input_path(const CaseFile& file, const std::string& name, const Json& value) {
  Path path = (file.path.parent_path() / value_text(value)).lexically_normal();
  if (!std::filesystem::exists(path)) {
    throw InputError(file.matrix,
                     fmt::format("`{}` names {}, which does not exist", name, path.string()),
                     "give its path relative to the case file");
  }
  return path;
}

Config with_absolute_paths(const CaseFile& file, Config config) {
  for (const auto& entry : config.items()) {
    if (is_input_path(file, entry.key(), entry.value())) {
      entry.value() = input_path(file, entry.key(), entry.value()).string();
    }
  }
  return config;
}

Config golden_key_of(const CaseFile& file, const Config& config) {
  Config key = Config::object();
  for (const auto& [name, value] : config.get_ref<const Json::object_t&>()) {
    const Key* declared = file.keys.find(name);
    if (name == "capture" || (declared != nullptr && declared->default_value == value)) continue;
    key[name] = value;
    if (!is_input_path(file, name, value)) continue;
    if (const Path path = input_path(file, name, value); std::filesystem::is_regular_file(path)) {
      key[name] = fmt::format("file:{:016x}", stable_hash(read_file(path, kLargestInputFile)));
    }
  }
  return key;
}

int steps_in(const Config& config) {
  const auto steps = config.find("steps");
  return steps != config.end() && steps->is_number_integer() ? steps->get<int>() : 0;
}

bool starts_own_ranks(const Words& launch, const TemplateScope& scope) {
  const Key mode{.name = "launch", .type = Key::Type::kEnum, .values = {"per-rank", "once"}};
  return mode.read(scalar_node(launch.first(scope).value_or("per-rank"), launch.where())) == "once";
}

std::vector<PhaseSpec> phases_of(const Case& subject, const DeviceChoice& device_choice) {
  const CaseFile& file = *subject.file;
  std::vector<PhaseConfig> declared = declared_phases(file, subject.config);
  if (declared.empty()) declared.push_back({nullptr, subject.config});
  std::vector<PhaseSpec> phases;
  for (const auto& [phase, config] : declared) {
    PhaseSpec spec{.name = phase != nullptr ? phase->name : "train",
                   .config = with_absolute_paths(file, without_preset_names(file, config)),
                   .ranks = ranks_of(file, config),
                   .last_step = steps_in(config),
                   .declared = phase};
    Config context = device_choice.context;
    context["ranks"] = spec.ranks;
    const TemplateScope scope{{config, &context, &file.keys}, file.trainer.maps};
    spec.starts_own_ranks = starts_own_ranks(file.trainer.launch, scope);
    if (phase != nullptr && !phase->last_step.absent()) {
      spec.last_step = static_cast<int>(phase->last_step.integer(scope.values));
    }
    if (phase != nullptr && !phase->first_step.absent()) {
      spec.first_step = static_cast<int>(phase->first_step.integer(scope.values));
    } else if (!phases.empty()) {
      const int before = phases.back().last_step;
      spec.first_step = before > 0 && before < spec.last_step ? before + 1 : 0;
    }
    phases.push_back(std::move(spec));
  }
  return phases;
}

std::vector<int> capture_of(const Config& config, const std::vector<PhaseSpec>& phases) {
  int last = 0;
  for (const PhaseSpec& phase : phases) last = std::max(last, phase.last_step);
  std::set<int> steps{1, 2, last};
  const std::string wanted = config.contains("capture") ? value_text(config["capture"]) : "";
  for (int step = 1; wanted == "all" && step <= last; ++step) steps.insert(step);
  for (const std::string& step : split(wanted, '+')) {
    steps.insert(static_cast<int>(parse_integer(step).value_or(0)));
  }
  std::erase_if(steps, [&](int step) { return step < 1 || (last > 0 && step > last); });
  return {steps.begin(), steps.end()};
}

std::vector<FeatureRule> features_of(const Manifest& manifest, const Scope& scope) {
  std::vector<FeatureRule> rules;
  for (const Feature& feature : manifest.features) {
    if (!feature.when.holds(scope)) continue;
    FeatureRule rule{feature.name, feature.ran.holds(scope), std::nullopt, feature.pattern};
    if (rule.wanted && !feature.count.absent()) rule.count = feature.count.integer(scope);
    rules.push_back(std::move(rule));
  }
  return rules;
}

// With no declared type, a case may say `true` and "2" where the manifest says `off` and 1. A
// trainer could take the text "off" as true, and the baseline would then be the case itself.
Json in_spelling_of(const Json& current, const Json& plain) {
  const std::string text = value_text(plain);
  if (const auto as_switch = parse_switch(text); as_switch && current.is_boolean())
    return *as_switch;
  return current.is_string() ? Json(text) : plain;
}

void resolve_expectations(RunSpec& spec, const Manifest& manifest, const TemplateScope& scope) {
  if (Json metrics = manifest.metrics.resolve(scope); !metrics.is_null()) spec.metrics = metrics;
  spec.recipe = parse_recipe(manifest.recipe.resolve_node(scope));
  spec.optimizer = parse_optimizer(manifest.optimizer.resolve_node(scope));
  spec.tolerance = parse_tolerances(manifest.tolerance.resolve_node(scope));
  if (auto mapping = parse_core_mapping(manifest.reference.resolve_node(scope))) {
    spec.reference = {*std::move(mapping)};
    spec.capture = capture_of({{"capture", "all"}}, spec.phases);  // for each step's batch
  }
  spec.features = features_of(manifest, scope.values);
  const Strings checks = manifest.checks.all(scope);
  spec.required_checks = {checks.begin(), checks.end()};
  spec.manifest = manifest.metrics.where();
  spec.checks_at = manifest.checks.where();
}

}  // namespace

RunSpec resolve_run(const Case& subject, const DeviceChoice& device_choice,
                    const Environment& environment) {
  const CaseFile& file = *subject.file;
  const Manifest& manifest = file.trainer;
  RunSpec spec{.id = subject.id,
               .file = subject.file,
               .trainer = manifest.name,
               .config = without_preset_names(file, subject.config),
               .device = device_choice.device,
               .transport = device_choice.transport,
               .ranks = subject.ranks,
               .gpus = device_choice.gpus,
               .context = device_choice.context,
               .exact = subject.config.value("numerics", Json()) == "exact",
               .phases = phases_of(subject, device_choice),
               .harness_command = environment.command()};
  spec.capture = capture_of(spec.config, spec.phases);
  spec.golden_key = golden_key_of(file, spec.config);
  if (file.golden) spec.golden_folder = file.golden_folder();

  Config context = device_choice.context;
  for (const std::string name : {"out", "scratch"}) context[name] = "{" + name + "}";  // per phase
  const TemplateScope scope{{subject.config, &context, &file.keys}, manifest.maps, &environment};
  const int64_t cores = manifest.cores.absent() ? spec.ranks : manifest.cores.integer(scope.values);
  spec.cores = static_cast<int>(std::clamp<int64_t>(cores, 1, 1 << 16));
  resolve_expectations(spec, manifest, scope);
  return spec;
}

Case reset_case(const Case& subject, const std::vector<ResetRule>& rules,
                const DeviceChoice& device_choice, const Strings& kept) {
  const CaseFile& file = *subject.file;
  const TemplateScope scope{{subject.config, &device_choice.context, &file.keys},
                            file.trainer.maps};
  Settings changes;
  for (const ResetRule& rule : rules) {
    if (!rule.when.holds(scope.values)) continue;
    for (const auto& [key, value] : rule.set.resolve(scope, file.trainer.keys)) {
      // A key that the case does not set is at the trainer's own default already.
      if (subject.config.contains(key) && !is_in(key, kept)) {
        changes.emplace_back(key, in_spelling_of(subject.config[key], value));
      }
    }
  }
  Case reset = subject.with(changes);
  return reset.config == subject.config ? subject : reset;
}

}  // namespace fp8check
