#include <algorithm>

#include "harness/cases/expectations/optimizer.h"
#include "harness/cases/expectations/recipe_rule.h"
#include "harness/cases/expectations/tolerance.h"
#include "harness/cases/manifest.h"

namespace fp8check {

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
        manifest.tolerance, manifest.recipe, manifest.optimizer);
  check(placed, manifest.install, manifest.install_missing);
  check(launched, manifest.command, manifest.worker, manifest.cwd, manifest.probe);
  problems.attempt([&] { parse_recipe(manifest.recipe.without_templates()); });
  problems.attempt([&] { parse_optimizer(manifest.optimizer.without_templates()); });
  problems.attempt([&] { parse_tolerances(manifest.tolerance.without_templates()); });
  problems.throw_if_any();
}

}  // namespace fp8check
