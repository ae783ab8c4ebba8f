// Writes results.json, one case a line. It is rewritten all through a run, so large values are
// printed where they lie and never copied into a document.
#include "harness/report/formats.h"

#include "harness/report/compared.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

// Appends one JSON object to a text, with its keys in the order in which they are added.
class ObjectText {
 public:
  explicit ObjectText(std::string& text) : text_(text) { text_ += '{'; }

  void add(std::string_view key, const Json& value) { start(key) += dump_json(value); }
  template <typename Value>
  void add_unless_empty(std::string_view key, const Value& value) {
    if (!value.empty()) add(key, value);
  }
  template <typename Item, typename Append>
  void add_lines(std::string_view key, const std::vector<Item>& items, const Append& append) {
    start(key) += '[';
    for (const Item& item : items) {
      text_ += &item == items.data() ? "\n" : ",\n";
      append(item);
    }
    text_ += ']';
  }
  void close() { text_ += '}'; }

 private:
  std::string& start(std::string_view key) {
    return text_.append(std::exchange(empty_, false) ? "\"" : ", \"").append(key).append("\": ");
  }

  std::string& text_;
  bool empty_ = true;
};

bool has_ended(const Results& results) {
  return results.complete || results.interrupted;
}

Json failure_to_json(const std::string& check, const Failure& failure) {
  Json json = {{"check", check}, {"message", failure.message}};
  if (failure.step) json["step"] = *failure.step;
  if (failure.rank) json["rank"] = *failure.rank;
  if (!failure.tensor.empty()) json["tensor"] = failure.tensor;
  if (!failure.role.empty()) json["role"] = failure.role;
  if (!failure.signature.empty()) json["signature"] = failure.signature;
  if (!failure.log_tail.empty()) json["log_tail"] = failure.log_tail;
  if (!failure.outside.empty()) json["outside"] = failure.outside;
  return json;
}

// The failure that the reports lead with comes first.
Json failures_to_json(const CaseResult& result) {
  Json failures = Json::array();
  for (const CheckResult* check : failed_checks(result)) {
    for (const Failure& failure : check->failures) {
      failures.push_back(failure_to_json(check->check, failure));
    }
  }
  return failures;
}

void add_verdict(ObjectText& object, const CaseResult& result, bool with_evidence) {
  const Verdict& verdict = result.verdict;
  Json statuses = Json::object();
  Json details = Json::array();
  for (const CheckResult& check : verdict.checks) {
    statuses[check.check] = status_name(check.status);
    Json& detail = details.emplace_back(Json{{"check", check.check}});
    if (!check.basis.empty()) detail["basis"] = check.basis;
    if (!check.note.empty()) detail["note"] = check.note;
    if (!check.compared.empty()) detail["compared"] = check.compared;
    if (!check.not_compared.empty()) detail["not_compared"] = check.not_compared;
  }
  object.add("checks", statuses);
  object.add("failures", failures_to_json(result));
  object.add_unless_empty("details", details);
  object.add_unless_empty("blocked_by", verdict.blocked_by);
  object.add_unless_empty("notes", verdict.notes);
  object.add_unless_empty("environment", verdict.environment);
  if (with_evidence) object.add_unless_empty("evidence", verdict.evidence);
}

void add_run(ObjectText& object, const CaseResult& result) {
  Json phases = Json::array();
  for (const PhaseResult& phase : result.phases) {
    phases.push_back({{"name", phase.name}, {"command", phase.command}, {"logs", phase.logs}});
  }
  object.add_unless_empty("baseline", result.baseline);
  object.add_unless_empty("compared_keys", result.compared_keys);
  object.add_unless_empty("keys_left_out", result.keys_left_out);
  if (result.has_baseline_or_twin) object.add("has_baseline_or_twin", true);
  object.add_unless_empty("reproduce", result.reproduce);
  object.add_unless_empty("folder", result.folder);
  object.add_unless_empty("phases", phases);
  object.add_unless_empty("retries", result.retries);
  object.add_unless_empty("golden", result.golden);
  object.add_unless_empty("golden_folder", result.golden_folder);
  if (result.seconds > 0) object.add("seconds", result.seconds);
  if (result.part > 0) object.add("part", result.part);
}

void append_case(std::string& text, const CaseResult& result, bool finished) {
  ObjectText object(text);
  object.add("id", result.id);
  object.add("outcome", outcome_name(result.outcome));
  object.add_unless_empty("reason", result.reason);
  object.add("device", result.device);
  object.add("transport", result.transport);
  object.add("ranks", result.ranks);
  object.add_unless_empty("labels", result.labels);
  object.add("file", result.file);
  object.add("line", result.line);
  object.add("tier", result.tier);
  object.add("trainer", result.trainer);
  object.add("axes", result.axes);
  object.add("config", result.config);
  add_verdict(object, result, finished || result.outcome == Outcome::kFail);
  add_run(object, result);
  object.close();
}

Json group_to_json(const Results& results, const Group& group) {
  Strings ids;
  for (const size_t index : group.cases) ids.push_back(results.cases[index].id);
  Json json = {{"when", group.when},
               {"cases", ids},
               {"indices", group.cases},
               {"example", group.example},
               {"passing", group.passing},
               {"other_passing", group.other_passing},
               {"alternatives", group.alternatives}};
  if (!group.smallest.empty()) json["smallest"] = group.smallest;
  if (!group.signature.empty()) json["signature"] = group.signature;
  return json;
}

Json files_to_json(const Results& results) {
  Json files = Json::array();
  for (const auto& [path, file] : results.files) {
    files.push_back({{"file", path},
                     {"crash_test", file.is_crash_test},
                     {"varied_keys", file.varied_keys},
                     {"compared_in_other_shards", file.compared_in_other_shards}});
  }
  return files;
}

void add_comparisons(ObjectText& object, const Results& results) {
  Json compared = Json::array(), left_out = Json::array();
  for (const Compared& each : what_was_compared(results)) {
    compared.push_back({{"check", each.check},
                        {"keys", each.keys},
                        {"cases", each.cases},
                        {"limits", each.limits},
                        {"evidence", each.evidence}});
  }
  for (const NotCompared& each : what_was_not_compared(results)) {
    left_out.push_back(
        {{"subjects", each.subjects}, {"reason", each.reason}, {"cases", each.cases}});
  }
  object.add("compared", compared);
  object.add("not_compared", left_out);
  object.add("files_not_compared", files_not_compared(results));
}

}  // namespace

std::string results_text(const Results& results, const std::vector<Group>& groups) {
  const bool finished = has_ended(results);
  std::string text;
  ObjectText object(text);
  object.add("version", kResultsVersion);
  object.add("complete", results.complete);
  object.add("interrupted", results.interrupted);
  object.add("strict", results.strict);
  object.add("shard", {{"index", results.shard.index},
                       {"count", results.shard.count},
                       {"selection", results.shard.selection}});
  object.add("labels", results.labels);
  object.add("invalid_rows", results.invalid_rows);
  object.add("seconds", results.seconds);
  object.add("origin", results.origin);
  object.add_unless_empty("parts", results.parts);
  object.add_unless_empty("missing", results.missing);
  object.add_unless_empty("allowed_missing", results.allowed_missing);
  object.add("files", files_to_json(results));
  if (finished) add_comparisons(object, results);
  const auto append = [&](const CaseResult& result) { append_case(text, result, finished); };
  object.add_lines("groups", groups,
                   [&](const Group& group) { text += dump_json(group_to_json(results, group)); });
  object.add_lines("cases", results.cases, append);
  object.add_lines("support", results.support, append);
  object.close();
  return text += '\n';
}

void write_results(const Results& results, const Path& folder) {
  write_results(results, has_ended(results) ? blame(results) : std::vector<Group>(), folder);
}

void write_results(const Results& results, const std::vector<Group>& groups, const Path& folder) {
  write_file(folder / "results.json",
             results_text(results, has_ended(results) ? groups : std::vector<Group>()));
}

}  // namespace fp8check
