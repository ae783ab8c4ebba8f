#include "harness/checks/golden/golden_file.h"
#include "harness/base/secrets.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace fp8check {
namespace {

constexpr const char* kGoldenFormat = "fp8check golden";
constexpr std::string_view kGoldenPage = "docs/goldens.md";
constexpr size_t kLargestGolden = size_t{256} << 20U;

// Steps are left out where they are 1, 2, 3 and so on.
Json metrics_to_json(const Metrics& metrics) {
  Json json = Json::object();
  for (const auto& [name, readings] : metrics) {
    if (readings.empty()) continue;
    Json& series = json[name];
    std::vector<double> resolutions;
    for (const auto& [step, reading] : readings) {
      series["steps"].push_back(step);
      series["values"].push_back(number_to_json(reading.value));
      resolutions.push_back(reading.resolution);
    }
    if (readings.begin()->first == 1 && readings.rbegin()->first == std::ssize(readings))
      series.erase("steps");
    if (std::count(resolutions.begin(), resolutions.end(), resolutions[0]) < std::ssize(readings)) {
      series["resolution"] = resolutions;
    } else if (resolutions[0] > 0) {
      series["resolution"] = resolutions[0];
    }
  }
  return json;
}

double finite_number(const Fields& fields, const Json& value, std::string_view name) {
  const double number = fields.number_in(value, name);
  if (!std::isfinite(number))
    fields.refuse(fmt::format("`{}` holds {}", name, number), "record the golden again");
  return number;
}

Readings readings_from_json(const std::string& name, const Fields& series) {
  const Json& values = series.at("values");
  const Json* steps = series.find("steps");
  if (!values.is_array() || values.empty() ||
      (steps != nullptr && (!steps->is_array() || steps->size() != values.size()))) {
    series.refuse(fmt::format("`{}` must have a list of `values`, and as many `steps`", name));
  }
  const Json resolutions = series.has("resolution") ? series.at("resolution") : Json(0);
  Readings readings;
  for (size_t i = 0; i < values.size(); ++i) {
    const double step =
        steps != nullptr ? finite_number(series, (*steps)[i], "steps") : static_cast<double>(i + 1);
    if (step < 0 || step >= INT32_MAX || readings.contains(static_cast<int>(step))) {
      series.refuse(fmt::format("`{}` has a wrong or repeated step: {}", name, step));
    }
    const Json& resolution =
        resolutions.is_array() && i < resolutions.size() ? resolutions[i] : resolutions;
    readings[static_cast<int>(step)] = {finite_number(series, values[i], name),
                                        finite_number(series, resolution, "resolution")};
  }
  return readings;
}

Metrics metrics_from_json(const Json::object_t& json, const Location& where) {
  Metrics metrics;
  for (const auto& [name, entry] : json) {
    metrics[name] = readings_from_json(name, {entry, "a golden's metric", where, kGoldenPage});
  }
  return metrics;
}

// By name and role, a list with a value or null for each of `tensor_steps`.
void tensors_to_json(const RunSummary& run, Json& json) {
  const std::set<int> steps = run.captured_steps();
  if (!steps.empty()) json["tensor_steps"] = steps;
  for (const auto& [key, tensor] : run.tensors) {
    json["tensors"][key.name][key.role.name()][std::distance(steps.begin(), steps.find(key.step))] =
        tensor.digest.empty() ? number_to_json(tensor.norm) : Json(tensor.digest);
  }
}

void add_tensor(const Fields& fields, const TensorKey& key, const Json& value, RunSummary& run) {
  if (!key.role.is_cast()) {
    run.tensors[key].norm = finite_number(fields, value, key.role.name());
  } else if (value.is_string()) {
    run.tensors[key].digest = value.get<std::string>();
  } else {
    fields.refuse(fmt::format("`{}` must hold digests", key.role));
  }
}

void tensors_from_json(const Fields& golden, RunSummary& run) {
  const Json steps = golden.has("tensor_steps") ? golden.at("tensor_steps") : Json::array();
  const auto is_step = [](const Json& step) {
    return step.is_number_integer() && step >= 1 && step < INT32_MAX;
  };
  if (!steps.is_array() || !std::all_of(steps.begin(), steps.end(), is_step)) {
    golden.refuse("`tensor_steps` must be a list of steps");
  }
  for (const auto& [name, roles] : golden.object("tensors")) {
    const Fields tensor = golden.nested(roles, "a golden's tensor");
    for (const auto& [role, values] : roles.get_ref<const Json::object_t&>()) {
      if (!values.is_array() || values.size() > steps.size()) {
        tensor.refuse(fmt::format("`{}` must have one value for each of `tensor_steps`", role));
      }
      for (size_t i = 0; i < values.size(); ++i) {
        if (!values[i].is_null())
          add_tensor(tensor, {steps[i].get<int>(), name, Role::named(role)}, values[i], run);
      }
    }
  }
}

// Version 1 has them by step, name and role.
void tensors_from_version_1(const Fields& golden, RunSummary& run) {
  for (const auto& [step_text, names] : golden.object("tensors")) {
    const std::optional<int64_t> step = parse_integer(step_text);
    if (!step || *step < 1 || *step >= INT32_MAX || !names.is_object()) {
      golden.refuse("`tensors` must map steps to tensors");
    }
    for (const auto& [name, roles] : names.get_ref<const Json::object_t&>()) {
      const Fields tensor = golden.nested(roles, "a golden's tensor");
      for (const auto& [role, value] : roles.get_ref<const Json::object_t&>()) {
        add_tensor(tensor, {static_cast<int>(*step), name, Role::named(role)}, value, run);
      }
    }
  }
}

NoiseBand band_from_json(const Fields& fields) {
  NoiseBand band;
  for (const auto& [name, noise] : fields.object("metrics"))
    band.metrics[name] = finite_number(fields, noise, name);
  for (const auto& [name, noise] : fields.object("roles"))
    band.roles[name] = finite_number(fields, noise, name);
  return band;
}

}  // namespace

Golden Golden::for_spec(const RunSpec& spec) {
  Golden golden{spec.trainer, without_credentials(spec.golden_key),
                without_credentials(spec.config), spec.exact};
  golden.key.erase("capture");  // it changes no result
  return golden;
}

Json golden_to_json(const Golden& golden) {
  Json json{{"format", kGoldenFormat},
            {"version", kGoldenVersion},
            {"trainer", golden.trainer},
            {"numerics", golden.exact ? "exact" : "native"},
            {"key", golden.key},
            {"config", golden.config},
            {"provenance", golden.provenance},
            {"environment", golden.environment},
            {"metrics", metrics_to_json(golden.run.metrics)}};
  if (!golden.exact) json["fingerprint"] = golden.fingerprint;
  if (golden.band)
    json["band"] = {{"metrics", golden.band->metrics}, {"roles", golden.band->roles}};
  if (!golden.run.evaluations.empty())
    json["evaluations"] = metrics_to_json(golden.run.evaluations);
  if (!golden.used_by.empty()) json["used_by"] = golden.used_by;
  tensors_to_json(golden.run, json);
  return json;
}

std::string golden_text(const Golden& golden) {
  const Json json = golden_to_json(golden);
  const auto entry = [](const std::string& name, const std::string& value) {
    return dump_json(name) + ": " + value;
  };
  Strings fields;
  for (const auto& [name, value] : json.get_ref<const Json::object_t&>()) {
    if (name != "metrics" && name != "tensors") {
      fields.push_back(entry(name, dump_json(value)));
      continue;
    }
    Strings rows;
    for (const auto& [row, values] : value.get_ref<const Json::object_t&>()) {
      rows.push_back(entry(row, dump_json(values)));
    }
    fields.push_back(entry(name, "{\n  " + join(rows, ",\n  ") + "\n }"));
  }
  return "{\n " + join(fields, ",\n ") + "\n}\n";
}

bool is_golden_json(const Json& json) {
  return json.is_object() && json.contains("format") && json.at("format") == kGoldenFormat;
}

Golden golden_from_json(const Json& json, const Location& where) {
  if (!is_golden_json(json)) {
    throw InputError(where, "this is no fp8check golden", "restore the file, or record it again");
  }
  require_version(json, kGoldenVersion, "golden", where);
  const Fields fields(json, "the golden", where, kGoldenPage);
  Golden golden{fields.text("trainer"), fields.object("key"), fields.object("config"),
                fields.choice("numerics", {"exact", "native"}) == "exact"};
  if (fields.has("provenance")) golden.provenance = fields.at("provenance");
  golden.environment = fields.object("environment");
  golden.fingerprint = fields.object("fingerprint");
  if (fields.has("band"))
    golden.band = band_from_json({fields.at("band"), "`band`", where, kGoldenPage});
  golden.run.metrics = metrics_from_json(fields.object("metrics"), where);
  golden.run.evaluations = metrics_from_json(fields.object("evaluations"), where);
  if (golden.run.metrics.empty()) fields.refuse("the golden holds no metric", "record it again");
  golden.version = static_cast<int>(fields.integer("version", 1));
  (golden.version == 1 ? tensors_from_version_1 : tensors_from_json)(fields, golden.run);
  for (const auto& [file, id] : fields.object("used_by")) golden.used_by[file] = value_text(id);
  return golden;
}

Golden read_golden(const Path& path) {
  return golden_from_json(read_json(path, kLargestGolden), {display_path(path)});
}

bool is_golden_file(const Path& path) {
  try {
    if (path.extension() != ".json") return false;
    read_golden(path);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

Json versions_in(const Json& fields) {
  Json versions = Json::object();
  for (const char* library : {"torch", "cuda", "cudnn", "nccl", "transformer_engine"}) {
    if (fields.contains(library)) versions[library] = fields.at(library);
  }
  return versions;
}

Json fingerprint_of(const RunSpec& spec, const RunOutcome& outcome, const Json& environment) {
  Json fingerprint = versions_in(environment);
  fingerprint.update(
      {{"hardware", outcome.hardware}, {"gpus", spec.gpus}, {"transport", spec.transport}});
  return fingerprint;
}

Strings changed_fields(const Json& before, const Json& after) {
  const auto text = [](const Json& side, const std::string& name) {
    return side.contains(name) ? printable(value_text(side.at(name))) : "none";
  };
  Json both = before;
  both.update(after);
  Strings changes;
  for (const auto& [name, value] : both.get_ref<const Json::object_t&>()) {
    if (text(before, name) == text(after, name)) continue;
    changes.push_back(
        fmt::format("{} {} -> {}", printable(name), text(before, name), text(after, name)));
  }
  return changes;
}

}  // namespace fp8check
