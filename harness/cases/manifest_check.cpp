// The names that a manifest uses, and whether its case file has them.
#include <algorithm>

#include "harness/cases/expectations/core_mapping.h"
#include "harness/cases/expectations/optimizer.h"
#include "harness/cases/expectations/recipe_rule.h"
#include "harness/cases/expectations/tolerance.h"
#include "harness/cases/manifest.h"

namespace fp8check {

namespace {

void add_names(std::set<std::string>& names, const auto&... parts) {
  (names.merge(parts.names()), ...);
}

}  // namespace

std::set<std::string> Manifest::names_in_arguments() const {
  std::set<std::string> result = command.names();
  for (const Phase& phase : phases) add_names(result, phase.args);
  return result;
}

std::set<std::string> Manifest::names_in_launch() const {
  std::set<std::string> result = names_in_arguments();
  add_names(result, cwd, launch, probe, install, install_missing);
  for (const auto& variable : env) add_names(result, variable.second);
  for (const Phase& phase : phases) {
    add_names(result, phase.when);
    for (const std::string& key : phase.set.keys()) result.merge(phase.set.sources_of(key));
  }
  return result;
}

std::set<std::string> Manifest::names() const {
  std::set<std::string> result = names_in_launch();
  add_names(result, worker, ranks, cores, metrics, optimizer, tolerance, recipe, reference, checks);
  for (const Transport& transport : transports) add_names(result, transport.is_default);
  for (const Phase& phase : phases) add_names(result, phase.first_step, phase.last_step);
  for (const InvalidRule& rule : invalid) add_names(result, rule.when);
  for (const Requirement& need : requirements) add_names(result, need.when, need.gpus);
  for (const ResetRule& rule : baseline) add_names(result, rule.when);
  for (const ResetRule& rule : twin) add_names(result, rule.when);
  for (const Feature& rule : features) add_names(result, rule.when, rule.ran, rule.count);
  return result;
}

std::vector<const ResetRule*> Manifest::rules_that_reset(const std::string& key) const {
  std::vector<const ResetRule*> found;
  for (const std::vector<ResetRule>* rules : {&baseline, &twin}) {
    for (const ResetRule& rule : *rules) {
      if (is_in(key, rule.set.keys())) found.push_back(&rule);
    }
  }
  return found;
}

KeyTable with_placement_names(KeyTable keys, const Manifest& manifest) {
  Key transport{.name = "transport", .type = Key::Type::kString};
  if (manifest.declares_transports) transport.type = Key::Type::kEnum;
  for (const Transport& known : manifest.transports) transport.values.push_back(known.name);
  keys.keys.insert({
      {"ranks", {.name = "ranks", .type = Key::Type::kInt}},
      {"gpus", {.name = "gpus", .type = Key::Type::kInt}},
      {"device", {.name = "device", .type = Key::Type::kEnum, .values = {"cpu", "cuda"}}},
      {"transport", transport},
  });
  return keys;
}

void check_manifest(const Manifest& manifest, const KeyTable& keys) {
  KeyTable listed = keys;  // what is known wherever cases are listed
  listed.keys.insert({"ranks", {.name = "ranks", .type = Key::Type::kInt}});
  const KeyTable placed = with_placement_names(keys, manifest);
  KeyTable launched = placed;
  for (const char* name : {"phase", "rank"}) launched.add_undeclared(name);

  Problems problems;
  const auto check = [&](const KeyTable& known, const auto&... parts) {
    (problems.attempt([&] { parts.check(known); }), ...);
  };
  check(keys, manifest.ranks);
  for (const InvalidRule& rule : manifest.invalid) check(listed, rule.when);
  for (const Transport& transport : manifest.transports) check(placed, transport.is_default);
  for (const Requirement& need : manifest.requirements) check(placed, need.when, need.gpus);
  for (const ResetRule& rule : manifest.baseline) check(placed, rule.when);
  for (const ResetRule& rule : manifest.twin) check(placed, rule.when);
  for (const std::string& key : manifest.evaluation_keys)
    problems.attempt([&] { Expression::parse(key, manifest.evaluation_keys_at).check(keys); });
  for (const Feature& rule : manifest.features) check(placed, rule.when, rule.ran, rule.count);
  for (const Phase& phase : manifest.phases) {
    check(listed, phase.when);
    check(placed, phase.first_step, phase.last_step);
    check(launched, phase.args);
  }
  for (const auto& variable : manifest.env) check(launched, variable.second);
  check(placed, manifest.cores, manifest.launch, manifest.checks, manifest.metrics,
        manifest.tolerance, manifest.recipe, manifest.optimizer, manifest.reference);
  check(placed, manifest.install, manifest.install_missing);
  check(launched, manifest.command, manifest.worker, manifest.cwd, manifest.probe);
  problems.attempt([&] { parse_recipe(manifest.recipe.without_templates()); });
  problems.attempt([&] { parse_optimizer(manifest.optimizer.without_templates()); });
  problems.attempt([&] { parse_core_mapping(manifest.reference.without_templates()); });
  problems.attempt([&] { parse_tolerances(manifest.tolerance.without_templates()); });
  problems.throw_if_any();
}

}  // namespace fp8check
