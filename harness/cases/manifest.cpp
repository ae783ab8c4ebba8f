#include "harness/cases/manifest.h"

#include <fmt/format.h>

#include <array>

#include "harness/base/regex.h"

namespace fp8check {
namespace {

constexpr int kYamlFormatVersion = 1;

Expression expression_in(const Node& owner, std::string_view key) {
  const Node* node = owner.find(key);
  return node != nullptr ? Expression::parse(*node) : Expression();
}

std::optional<Template> template_under(const Node& owner, std::string_view key) {
  const Node* node = owner.find(key);
  return node != nullptr ? std::optional(Template::parse(*node)) : std::nullopt;
}

template <typename Item, typename Parse>
void parse_each(const Node& node, std::vector<Item>& items, const Parse& parse) {
  Problems problems;
  for (const Node& item : node.items()) problems.attempt([&] { items.push_back(parse(item)); });
  problems.throw_if_any();
}

void read_command(const Node& node, Manifest& manifest) {
  if (node.is_scalar() && node.text.find(' ') != std::string::npos) {
    throw InputError(node.where, "`command` is an argument list, never a shell string",
                     "write it as [program, argument, ...]");
  }
  manifest.command = Words::parse(node, "args");
}

void read_worker(const Node& node, Manifest& manifest) {
  manifest.worker = Words::parse(node, "args");
}

void read_env(const Node& node, Manifest& manifest) {
  for (const Node& entry : node.entries()) manifest.env[entry.key] = Words::parse(entry, "value");
}

void read_reads_config(const Node& node, Manifest& manifest) {
  manifest.reads_config = node.as_switch();
}

void read_runs_per_gpu(const Node& node, Manifest& manifest) {
  const Key bounds{.name = node.key, .type = Key::Type::kInt, .min = 1, .max = 1024};
  manifest.runs_per_gpu = bounds.read(node).get<int>();
}

void read_transports(const Node& node, Manifest& manifest) {
  manifest.declares_transports = true;
  manifest.transports.clear();
  const Key device{.name = "devices", .type = Key::Type::kEnum, .values = {"cpu", "cuda"}};
  parse_each(node, manifest.transports, [&](const Node& item) {
    item.allow_only({"name", "devices", "default", "one_gpu"}, "a transport");
    Transport transport{.name = item.at("name").scalar(),
                        .is_default = expression_in(item, "default")};
    for (const Node& name : item.at("devices").items()) {
      transport.devices.push_back(value_text(device.read(name)));
    }
    if (const Node* one_gpu = item.find("one_gpu")) transport.one_gpu = one_gpu->as_switch();
    return transport;
  });
}

void read_phases(const Node& node, Manifest& manifest) {
  parse_each(node, manifest.phases, [&](const Node& item) {
    item.allow_only({"name", "when", "set", "args", "first_step", "last_step"}, "a phase");
    Phase phase{.name = fmt::format("phase{}", manifest.phases.size() + 1),
                .when = Expression::condition_of(item),
                .first_step = expression_in(item, "first_step"),
                .last_step = expression_in(item, "last_step")};
    if (const Node* name = item.find("name")) phase.name = name->scalar();
    if (const Node* set = item.find("set")) phase.set = Overrides::parse(*set, manifest.keys);
    if (const Node* args = item.find("args")) phase.args = Words::parse(*args, "args");
    return phase;
  });
}

void read_invalid(const Node& node, Manifest& manifest) {
  parse_each(node, manifest.invalid, [](const Node& item) {
    item.allow_only({"when", "reason", "remedy"}, "an `invalid` rule");
    const Expression when = Expression::parse(item.at("when"));
    const Node plain_remedy =
        scalar_node(fmt::format("choose values for which `{}` does not hold", when.text()), {});
    return InvalidRule{when, Template::parse(item.at("reason")),
                       template_under(item, "remedy").value_or(Template::parse(plain_remedy))};
  });
}

void read_requirements(const Node& node, Manifest& manifest) {
  parse_each(node, manifest.requirements, [](const Node& item) {
    item.allow_only({"when", "gpus", "compute_capability", "packages", "refuse", "reason"},
                    "a requirement");
    Requirement requirement{.when = Expression::condition_of(item),
                            .gpus = expression_in(item, "gpus"),
                            .refusal = template_under(item, "refuse"),
                            .reason = template_under(item, "reason")};
    if (const Node* least = item.find("compute_capability")) {
      requirement.compute_capability = least->as_real();
    }
    if (const Node* packages = item.find("packages")) {
      for (const Node& package : packages->entries()) {
        const std::string range(package.is_null() ? "" : trim(package.scalar()));
        requirement.packages[package.key] = {range == "*" ? "" : range, package.where};
      }
    }
    return requirement;
  });
}

template <std::vector<ResetRule> Manifest::*Rules>
void read_resets(const Node& node, Manifest& manifest) {
  parse_each(node, manifest.*Rules, [&](const Node& item) {
    item.allow_only({"set", "when", "reason"}, fmt::format("a `{}` rule", node.key));
    const Node* reason = item.find("reason");
    return ResetRule{Expression::condition_of(item),
                     Overrides::parse(item.at("set"), manifest.keys),
                     reason != nullptr ? reason->scalar() : "", item.where};
  });
}

void read_evaluation_keys(const Node& node, Manifest& manifest) {
  manifest.evaluation_keys = node.scalars();
  manifest.evaluation_keys_at = node.where;
}

void read_features(const Node& node, Manifest& manifest) {
  if (!node.is_map()) {  // a list names the features that every case must have run
    for (const std::string& name : node.scalars()) manifest.features.push_back({.name = name});
    return;
  }
  for (const Node& entry : node.entries()) {
    if (!entry.is_map()) {
      manifest.features.push_back({.name = entry.key, .ran = Expression::parse(entry)});
      continue;
    }
    entry.allow_only({"when", "ran", "count", "pattern"}, "a feature");
    const Node* pattern = entry.find("pattern");
    if (pattern != nullptr) compile_regex(pattern->scalar(), pattern->where);
    manifest.features.push_back({entry.key, Expression::condition_of(entry),
                                 expression_in(entry, "ran"), expression_in(entry, "count"),
                                 pattern != nullptr ? pattern->scalar() : ""});
  }
}

template <Structure Manifest::*Field>
void read_structure(const Node& node, Manifest& manifest) {
  manifest.*Field = Structure::parse(node);
}

template <Words Manifest::*Field>
void read_words(const Node& node, Manifest& manifest) {
  manifest.*Field = Words::parse(node, "value");
}

template <Expression Manifest::*Field>
void read_expression(const Node& node, Manifest& manifest) {
  manifest.*Field = Expression::parse(node);
}

void read_elsewhere(const Node& /*node*/, Manifest& /*manifest*/) {}

struct ManifestField {
  std::string_view name;
  void (*read)(const Node&, Manifest&);
};

constexpr std::array kManifestFields{
    ManifestField{"command", read_command},
    ManifestField{"worker", read_worker},
    ManifestField{"install", read_words<&Manifest::install>},
    ManifestField{"install_missing", read_words<&Manifest::install_missing>},
    ManifestField{"env", read_env},
    ManifestField{"reads_config", read_reads_config},
    ManifestField{"cwd", read_words<&Manifest::cwd>},
    ManifestField{"launch", read_words<&Manifest::launch>},
    ManifestField{"ranks", read_expression<&Manifest::ranks>},
    ManifestField{"cores", read_expression<&Manifest::cores>},
    ManifestField{"runs_per_gpu", read_runs_per_gpu},
    ManifestField{"transports", read_transports},
    ManifestField{"phases", read_phases},
    ManifestField{"invalid", read_invalid},
    ManifestField{"requires", read_requirements},
    ManifestField{"baseline", read_resets<&Manifest::baseline>},
    ManifestField{"twin", read_resets<&Manifest::twin>},
    ManifestField{"evaluates", read_evaluation_keys},
    ManifestField{"optimizer", read_structure<&Manifest::optimizer>},
    ManifestField{"metrics", read_structure<&Manifest::metrics>},
    ManifestField{"tolerance", read_structure<&Manifest::tolerance>},
    ManifestField{"recipe", read_structure<&Manifest::recipe>},
    ManifestField{"probe", read_structure<&Manifest::probe>},
    ManifestField{"reference", read_structure<&Manifest::reference>},
    ManifestField{"features", read_features},
    ManifestField{"checks", read_words<&Manifest::checks>},
    ManifestField{"keys", read_elsewhere},
    ManifestField{"open_keys", read_elsewhere},
    ManifestField{"maps", read_elsewhere},
    ManifestField{"name", read_elsewhere},
    ManifestField{"extends", read_elsewhere},
    ManifestField{"version", read_elsewhere},
    ManifestField{"description", read_elsewhere},
};

}  // namespace

void require_yaml_version(const Node& document) {
  const Node* version = document.find("version");
  if (version != nullptr && version->as_integer() != kYamlFormatVersion) {
    throw InputError(version->where,
                     fmt::format("this file has version {}, and this fp8check reads version {}",
                                 version->text, kYamlFormatVersion),
                     "upgrade fp8check");
  }
}

Manifest parse_manifest(const Node& node, const Path& path) {
  require_yaml_version(node);
  Manifest manifest{.name = path.stem().string(),
                    .where = node.where,
                    .path = std::filesystem::weakly_canonical(path),
                    .maps = read_value_maps(node.find("maps")),
                    .transports = {{"nccl", {"cuda"}}, {"gloo", {"cpu"}}},
                    .keys = KeyTable::declared_by(node.find("keys"))};
  if (const Node* name = node.find("name")) manifest.name = name->scalar();
  if (const Node* open = node.find("open_keys")) manifest.keys.open = open->as_switch();

  Problems problems;
  Strings names{"args"};  // which with_inherited() has joined to `command`
  for (const ManifestField& field : kManifestFields) {
    names.emplace_back(field.name);
    const Node* value = node.find(field.name);
    if (value != nullptr) problems.attempt([&] { field.read(*value, manifest); });
  }
  problems.attempt([&] { node.allow_only(names, "a trainer's manifest"); });
  problems.attempt([&] { node.at("command"); });
  problems.throw_if_any();
  return manifest;
}

}  // namespace fp8check
