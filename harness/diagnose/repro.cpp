#include "harness/diagnose/repro.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/cases/discovery.h"
#include "harness/diagnose/experiment.h"
#include "harness/plan/case_id.h"
#include "harness/report/artifact.h"
#include "harness/report/blame.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

namespace fs = std::filesystem;

// Equal for ids that differ only in the order of their keys, or a folder in front.
std::pair<std::string, TypedSettings> normal_id(const std::string& id) {
  ParsedId parsed = parse_id(id);
  std::sort(parsed.settings.begin(), parsed.settings.end());
  return {Path(parsed.stem).filename().string(), parsed.settings};
}

bool is_bare_word(const std::string& text) {
  return !text.starts_with('-') && std::all_of(text.begin(), text.end(), [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '+' || c == '-';
  });
}

// Whether the checkout itself offers this value, or it is too plain to be a path or code.
bool is_safe_setting(const CaseFile& file, const std::string& key, const Json& value) {
  if (value.is_number() || value.is_boolean() || is_bare_word(value_text(value))) return true;
  const Axis* axis = file.find_axis(key);
  if (axis != nullptr && is_in(value, axis->values)) return true;
  return std::any_of(file.include.begin(), file.include.end(), [&](const IncludedRow& row) {
    return is_in(std::pair(key, value), row.settings);
  });
}

Path local_file(const CaseResult& theirs, const std::string& stem, const std::vector<Path>& files,
                const Host& host) {
  const bool named = std::any_of(files.begin(), files.end(),
                                 [&](const Path& file) { return file.stem() == stem; });
  if (!named && Path(theirs.file).stem() == stem && file_inside(".", theirs.file))
    return theirs.file;
  return find_case_file(stem, files, host.environment.home);
}

void refuse_if_in_artifact(const Path& file, const Path& artifact) {
  if (!file_inside(artifact, fs::canonical(file).lexically_relative(fs::canonical(artifact))))
    return;
  throw InputError({display_path(file)},
                   "this file lies in the artifact, whose commands are never run",
                   "run repro in your own checkout, with the artifact in a folder of its own");
}

void flatten(const Json& value, const std::string& name, Variables& facts) {
  if (value.is_object()) {
    for (const auto& [key, inner] : value.items())
      flatten(inner, name.empty() ? key : join({name, key}, " "), facts);
  } else if (!value.is_null()) {
    facts[name] = value_text(value);
  }
}

Json part_of(const Json& document, const char* pointer) {
  const Json::json_pointer path(pointer);
  return document.contains(path) ? document[path] : Json();
}

Variables facts_of(const CaseResult& result, const Json& origin) {
  Variables facts = {{"device", result.device}, {"transport", result.transport}};
  flatten(result.config, "config", facts);
  flatten(result.verdict.environment, "", facts);
  flatten(part_of(origin, "/variables"), "variable", facts);
  std::erase_if(facts, [](const auto& fact) {
    return fact.first.starts_with("variable GITHUB_") || fact.first.starts_with("variable RUNNER_");
  });
  for (const auto& [name, pointer] : Variables{{"fp8check", "/fp8check"},
                                               {"commit", "/commit"},
                                               {"launcher", "/options/launcher"},
                                               {"CPU", "/machine/cpu"},
                                               {"GPU", "/machine/gpus/0/name"},
                                               {"driver", "/machine/gpus/0/driver"}}) {
    flatten(part_of(origin, pointer.c_str()), name, facts);
  }
  facts["GPUs"] = std::to_string(part_of(origin, "/machine/gpus").size());
  return facts;
}

}  // namespace

std::vector<const CaseResult*> failures_to_reproduce(const Results& results,
                                                     const std::string& id) {
  std::vector<const CaseResult*> chosen;
  if (id.empty()) {
    for (const Group& group : blame(results)) chosen.push_back(&results.cases[group.example]);
    if (!chosen.empty()) return chosen;
  }
  Strings failed;
  for (const auto* runs : {&results.cases, &results.support}) {
    for (const CaseResult& result : *runs) {
      // A noise run has no id that could be run.
      if (result.outcome != Outcome::kFail || result.id.ends_with(')')) continue;
      failed.push_back(result.id);
      if (id.empty() ? !is_blocked(result) : normal_id(result.id) == normal_id(id))
        chosen.push_back(&result);
    }
  }
  if (chosen.empty() && !id.empty()) {
    const std::optional<std::string> close = nearest(id, failed);
    throw InputError({id}, "no case with this id failed in these results",
                     close ? "did you mean `" + *close + "`?"
                           : "leave the id out, to rerun one case of each cause");
  }
  return chosen;
}

Case local_case(const CaseResult& theirs, const Path& artifact, const std::vector<Path>& files,
                const Host& host) {
  const auto [stem, typed] = normal_id(theirs.id);
  Strings keys;
  for (const auto& setting : typed) keys.push_back(setting.first);
  const std::shared_ptr<const CaseFile> file =
      load_case_file(local_file(theirs, stem, files, host), host.environment.home, keys);
  refuse_if_in_artifact(file->path, artifact);
  refuse_if_in_artifact(file->trainer.path, artifact);

  Settings settings;
  for (const auto& [key, text] : typed) {
    settings.emplace_back(key, file->read_setting(key, text, {theirs.id}));
    if (is_safe_setting(*file, key, settings.back().second)) continue;
    throw InputError({theirs.id},
                     fmt::format("`{}` would carry the artifact's text into a command", key),
                     "if you trust that value, give the id to `fp8check run`");
  }
  Case subject = make_case(file, settings);
  subject.require_valid();
  return subject;
}

RunOptions options_like(const CaseResult& theirs, const Json& origin, const Case& subject,
                        RunOptions options, const Host& host) {
  options.goldens = goldens_to_chase(theirs);
  const Json golden = part_of(origin, "/options/golden");
  if (!options.golden_folder && golden.is_string() && fs::is_directory(value_text(golden))) {
    options.golden_folder = fs::absolute(value_text(golden));
  }
  // A run that is not deterministic fails only when it is repeated.
  const Json repeat = part_of(origin, "/options/repeat");
  if (options.repeat == 1 && repeat.is_number_integer() && finds_numbers(leading_failure(theirs))) {
    options.repeat = static_cast<int>(std::clamp<int64_t>(repeat, 1, kMostRepeats));
  }

  const DeviceRequest asked = options.device_choice;
  const DeviceRequest same{theirs.device, theirs.transport};
  if (!asked.transport.empty() || (!asked.device.empty() && asked.device != same.device))
    return options;
  if ((same.device != "cpu" && same.device != "cuda") || !is_bare_word(same.transport))
    return options;
  try {
    if (place(subject, same, host.machine).unsupported.empty()) options.device_choice = same;
  } catch (const InputError&) {
    return options;  // there is no GPU here, and the list of differences will say so
  }
  return options;
}

Strings differences(const CaseResult& theirs, const Json& their_origin, const CaseResult& ours,
                    const Json& our_origin) {
  std::map<std::string, std::pair<std::string, std::string>> both;
  const std::pair<std::string, std::string> neither("none", "none");
  for (const auto& [name, value] : facts_of(theirs, their_origin))
    both.try_emplace(name, neither).first->second.first = value;
  for (const auto& [name, value] : facts_of(ours, our_origin))
    both.try_emplace(name, neither).first->second.second = value;
  Strings lines;
  for (const auto& [name, values] : both) {
    if (values.first != values.second)
      lines.push_back(fmt::format("{}: {} there, {} here", name, values.first, values.second));
  }
  if (part_of(their_origin, "/dirty") == true)
    lines.emplace_back("that checkout had uncommitted changes");
  if (part_of(our_origin, "/dirty") == true)
    lines.emplace_back("this checkout has uncommitted changes");
  return lines;
}

}  // namespace fp8check
