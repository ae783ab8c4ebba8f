#include "harness/checks/golden/golden_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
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

void tensors_from_json(const Fields& golden, const Location& where, RunSummary& run) {
  for (const auto& [step_text, names] : golden.object("tensors")) {
    const std::optional<int64_t> step = parse_integer(step_text);
    if (!step || *step < 1 || *step >= INT32_MAX || !names.is_object()) {
      golden.refuse("`tensors` must map steps to tensors");
    }
    for (const auto& [name, roles] : names.get_ref<const Json::object_t&>()) {
      const Fields tensor(roles, "a golden's tensor", where, kGoldenPage);
      for (const auto& [role, value] : roles.get_ref<const Json::object_t&>()) {
        TensorSummary& summary = run.tensors[{static_cast<int>(*step), name, Role::named(role)}];
        if (!Role::named(role).is_cast()) {
          summary.norm = finite_number(tensor, value, role);
        } else {
          summary.digest = tensor.text(role.c_str());
        }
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
  Golden golden{spec.trainer, spec.golden_key.is_object() ? spec.golden_key : Config::object(),
                spec.config, spec.exact};
  golden.key.erase("capture");  // it changes no result
  return golden;
}

Path Golden::path(const std::string& platform) const {
  Strings settings;
  for (const auto& [name, value] : key.get_ref<const Json::object_t&>()) {
    settings.push_back(name + "=" + value_text(value));
  }
  std::string folder = trainer;
  std::replace(folder.begin(), folder.end(), '/', '-');
  if (folder.empty() || folder[0] == '.') folder.insert(0, "_");
  const std::string stem = file_name_for(settings.empty() ? "defaults" : join(settings, ","));
  return Path(folder) / (exact ? stem + ".json" : fmt::format("{}.{}.json", stem, platform));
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
  for (const auto& [key, tensor] : golden.run.tensors) {
    json["tensors"][std::to_string(key.step)][key.name][key.role.name()] =
        tensor.digest.empty() ? number_to_json(tensor.norm) : Json(tensor.digest);
  }
  return json;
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
  tensors_from_json(fields, where, golden.run);
  return golden;
}

Golden read_golden(const Path& path) {
  return golden_from_json(read_json(path, kLargestGolden), {display_path(path)});
}

std::string platform_of(const std::string& device, const std::string& hardware) {
  if (device != "cuda") return device;
  std::string spaced = lower(hardware);
  std::replace_if(
      spaced.begin(), spaced.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
  for (const std::string& word : split(spaced, ' ')) {
    if (word.find_first_of("0123456789") != std::string::npos) return word;
  }
  return device;
}

Json fingerprint_of(const RunSpec& spec, const RunOutcome& outcome, const Json& environment) {
  Json fingerprint{
      {"hardware", outcome.hardware}, {"gpus", spec.gpus}, {"transport", spec.transport}};
  for (const char* library : {"torch", "cuda", "cudnn", "nccl", "transformer_engine"}) {
    if (environment.contains(library)) fingerprint[library] = environment.at(library);
  }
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
