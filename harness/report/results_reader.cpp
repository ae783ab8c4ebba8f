// Reads results.json. What follows from the cases, such as `groups`, is not read but found again.
#include <fmt/format.h>

#include <algorithm>

#include "harness/plan/shard.h"
#include "harness/report/results.h"

namespace fp8check {
namespace {

// One JSON object, with errors that say which.
class StoredObject {
 public:
  StoredObject(const Json& json, const Location& where, std::string name)
      : json_(json), where_(where), name_(std::move(name)) {
    if (!json.is_object()) refuse("it is no object");
  }

  // Leaves `target` as it is where the key is absent.
  template <typename Value>
  void read(const char* key, Value& target) const {
    const auto found = json_.find(key);
    if (found == json_.end() || found->is_null()) return;
    try {
      found->get_to(target);
    } catch (const Json::exception&) {
      refuse(fmt::format("`{}` has the wrong type", key));
    }
  }
  template <typename Value>
  void read(const char* key, std::optional<Value>& target) const {
    if (has(key)) read(key, target.emplace());
  }
  void read_object(const char* key, Json& target) const {
    read(key, target);
    if (!target.is_object()) refuse(fmt::format("`{}` is no object", key));
  }
  std::string required_text(const char* key) const {
    require(key);
    std::string text;
    read(key, text);
    return text;
  }
  std::vector<StoredObject> items(const char* key) const {
    std::vector<StoredObject> objects;
    if (!has(key)) return objects;
    if (!json_[key].is_array()) refuse(fmt::format("`{}` is no list", key));
    for (const Json& item : json_[key]) {
      objects.emplace_back(item, where_, fmt::format("{}.{}[{}]", name_, key, objects.size()));
    }
    return objects;
  }
  StoredObject child(const char* key) const { return {json_[key], where_, name_ + "." + key}; }

  bool has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }
  void require(const char* key) const {
    if (!has(key)) refuse(fmt::format("`{}` is missing", key));
  }
  [[noreturn]] void refuse(const std::string& cause) const {
    throw InputError(where_, fmt::format("in {}: {}", name_, cause),
                     "give the results.json that `fp8check run` wrote, or its folder");
  }

 private:
  const Json& json_;
  const Location& where_;
  std::string name_;
};

CheckResult& check_named(Verdict& verdict, const std::string& name) {
  const auto found = std::find_if(verdict.checks.begin(), verdict.checks.end(),
                                  [&](const CheckResult& check) { return check.check == name; });
  return found != verdict.checks.end() ? *found
                                       : verdict.checks.emplace_back(CheckResult{.check = name});
}

Failure read_failure(const StoredObject& stored) {
  Failure failure{.check = stored.required_text("check")};
  stored.read("step", failure.step);
  stored.read("tensor", failure.tensor);
  stored.read("role", failure.role);
  stored.read("rank", failure.rank);
  stored.read("message", failure.message);
  stored.read("signature", failure.signature);
  stored.read("log_tail", failure.log_tail);
  stored.read("outside", failure.outside);
  return failure;
}

Verdict read_verdict(const StoredObject& stored) {
  Verdict verdict;
  for (const StoredObject& detail : stored.items("details")) {
    CheckResult& check = check_named(verdict, detail.required_text("check"));
    detail.read("basis", check.basis);
    detail.read("note", check.note);
    detail.read("compared", check.compared);
    detail.read("not_compared", check.not_compared);
  }
  Variables statuses;
  stored.read("checks", statuses);
  for (const auto& [name, text] : statuses) {
    const std::optional<Status> status = status_named(text);
    if (!status) stored.refuse(fmt::format("`{}` is no result of a check", text));
    check_named(verdict, name).status = *status;
  }
  for (const StoredObject& item : stored.items("failures")) {
    const Failure failure = read_failure(item);
    CheckResult& check = check_named(verdict, failure.check);
    check.status = Status::kFail;
    check.failures.push_back(failure);
  }
  stored.read("blocked_by", verdict.blocked_by);
  stored.read("notes", verdict.notes);
  stored.read_object("environment", verdict.environment);
  stored.read_object("evidence", verdict.evidence);
  return verdict;
}

void read_run(const StoredObject& stored, CaseResult& result) {
  for (const StoredObject& item : stored.items("phases")) {
    PhaseResult& phase = result.phases.emplace_back();
    item.read("name", phase.name);
    item.read("command", phase.command);
    item.read("logs", phase.logs);
  }
  stored.read("baseline", result.baseline);
  stored.read("compared_keys", result.compared_keys);
  stored.read("keys_left_out", result.keys_left_out);
  stored.read("has_baseline_or_twin", result.has_baseline_or_twin);
  stored.read("reproduce", result.reproduce);
  stored.read("folder", result.folder);
  stored.read("retries", result.retries);
  stored.read("golden", result.golden);
  stored.read("golden_folder", result.golden_folder);
  stored.read("seconds", result.seconds);
  stored.read("part", result.part);
}

CaseResult read_case(const StoredObject& stored) {
  CaseResult result{.id = stored.required_text("id")};
  const std::string name = stored.required_text("outcome");
  const std::optional<Outcome> outcome = outcome_named(name);
  if (!outcome) stored.refuse(fmt::format("`{}` is no outcome", name));
  result.outcome = *outcome;
  stored.read("reason", result.reason);
  stored.read("device", result.device);
  stored.read("transport", result.transport);
  stored.read("ranks", result.ranks);
  stored.read("labels", result.labels);
  stored.read("file", result.file);
  stored.read("line", result.line);
  stored.read("tier", result.tier);
  stored.read("trainer", result.trainer);
  stored.read("axes", result.axes);
  stored.read_object("config", result.config);
  result.verdict = read_verdict(stored);
  read_run(stored, result);
  return result;
}

Shard read_shard(const StoredObject& stored) {
  Shard shard;
  stored.read("index", shard.index);
  stored.read("count", shard.count);
  stored.read("selection", shard.selection);
  if (shard.index < 1 || shard.index > shard.count || shard.count > kMostShards) {
    stored.refuse(fmt::format("there is no shard {} of {}", shard.index, shard.count));
  }
  return shard;
}

}  // namespace

Results read_results(const Path& path) {
  const Path file = std::filesystem::is_directory(path) ? path / "results.json" : path;
  const Location where{display_path(file)};
  if (!std::filesystem::exists(file)) {
    throw InputError(where, "there are no results here",
                     "give the folder that `fp8check run --out` wrote, or an unpacked artifact");
  }
  Results results;
  std::optional<InputError> bad_case;  // held back, since a newer version would explain it
  const Json document = read_json_taking(file, "cases", [&](const Json& item) {
    try {
      const std::string name = fmt::format("results.cases[{}]", results.cases.size());
      if (!bad_case) results.cases.push_back(read_case({item, where, name}));
    } catch (const InputError& error) {
      bad_case = error;
    }
  });
  require_version(document, kResultsVersion, "results file", where);
  if (bad_case) throw InputError(bad_case->problems());
  const StoredObject stored(document, where, "results");
  stored.require("complete");
  stored.require("cases");
  if (document["cases"] != Json::array()) stored.refuse("`cases` is no list of objects");

  stored.read("complete", results.complete);
  stored.read("interrupted", results.interrupted);
  stored.read("strict", results.strict);
  if (stored.has("shard")) results.shard = read_shard(stored.child("shard"));
  stored.read("labels", results.labels);
  stored.read("invalid_rows", results.invalid_rows);
  stored.read("seconds", results.seconds);
  stored.read_object("origin", results.origin);
  stored.read("parts", results.parts);
  stored.read("missing", results.missing);
  stored.read("allowed_missing", results.allowed_missing);
  for (const StoredObject& item : stored.items("files")) {
    FileResult& entry = results.files[item.required_text("file")];
    item.read("crash_test", entry.is_crash_test);
    item.read("varied_keys", entry.varied_keys);
    item.read("compared_in_other_shards", entry.compared_in_other_shards);
  }
  for (const StoredObject& item : stored.items("support")) {
    results.support.push_back(read_case(item));
  }
  return results;
}

}  // namespace fp8check
