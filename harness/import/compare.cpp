#include "harness/import/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/series.h"
#include "harness/checks/completed/finite.h"
#include "harness/import/logged_means.h"
#include "harness/import/source.h"
#include "harness/record/log_formats.h"

namespace fp8check {
namespace {

struct CompareSide {
  std::string label;
  Path path;
  Source source;

  const Metrics& metrics() const { return source.run.metrics; }

  Strings metric_names() const {
    Strings names;
    for (const auto& [name, readings] : metrics()) names.push_back(name);
    return names;
  }

  // `name` as this side has it: a record's names are the user's own.
  std::string spelling_of(const std::string& name) const {
    return metrics().contains(name) ? name : metric_name(name);
  }
};

// Peers also keep timings and memory, so by default only these two are taken from them.
Strings default_metrics(const CompareSide& a, const CompareSide& b) {
  for (const CompareSide* side : {&a, &b}) {
    if (side->source.conflicts.contains("loss"))
      throw InputError({side->source.conflicts.at("loss")});
  }
  Strings shared = a.metric_names();
  std::erase_if(shared, [&](const std::string& name) { return !b.metrics().contains(name); });
  Strings chosen = shared;
  if (!a.source.ours || !b.source.ours) {
    std::erase_if(chosen,
                  [](const std::string& name) { return name != "loss" && name != "grad_norm"; });
  }
  if (a.metrics().contains("loss") != b.metrics().contains("loss") || chosen.empty()) {
    const CompareSide& lacking = a.metrics().contains("loss") ? b : a;
    const std::string held = join(lacking.metric_names(), ", ");
    throw InputError({display_path(lacking.path)},
                     held.empty() ? "this holds no value" : "this holds no loss, only " + held,
                     shared.empty() ? "the two have no metric in common: name the loss `loss`"
                                    : "choose with --metric among: " + join(shared, ", "));
  }
  return chosen;
}

// The tolerance of each metric to compare: empty where none was given.
std::map<std::string, std::string> choose_compared(const CompareRequest& request,
                                                   const CompareSide& a, const CompareSide& b) {
  std::map<std::string, std::string> chosen;
  if (request.metrics.empty()) {
    for (const std::string& name : default_metrics(a, b)) chosen[name] = request.rtol;
  }
  for (const std::string& argument : request.metrics) {
    const size_t equals = argument.rfind('=');
    chosen[a.spelling_of(argument.substr(0, equals))] =
        equals == std::string::npos ? request.rtol : argument.substr(equals + 1);
  }
  for (const auto& [name, rtol] : chosen) {
    for (const CompareSide* side : {&a, &b}) {
      if (side->source.conflicts.contains(name))
        throw InputError({side->source.conflicts.at(name)});
      if (side->metrics().contains(name)) continue;
      throw InputError({display_path(side->path)}, fmt::format("this holds no `{}`", name),
                       suggest(name, side->metric_names()));
    }
  }
  return chosen;
}

Limits limits_for(const std::string& rtol) {
  if (rtol.empty()) return Limits::exact({});
  Tolerances tolerances = parse_tolerances(scalar_node(rtol, {"--rtol"}));
  if (tolerances.stated.empty()) {
    throw InputError({"--rtol"}, fmt::format("with `{}`, nothing would be compared", rtol),
                     "give a number, and choose metrics with --metric");
  }
  return Limits::native(std::move(tolerances), nullptr);
}

// Every how many steps a side reports: its most common gap. A single gap is believed only if
// it is short, or the first and last of a thousand steps would stand for all.
int interval_of(const Readings& readings) {
  constexpr int kWidestSingleGap = 10;
  if (readings.size() < 3) {
    return std::clamp(readings.rbegin()->first - readings.begin()->first, 1, kWidestSingleGap);
  }
  std::map<int, int> gaps;
  for (auto next = std::next(readings.begin()); next != readings.end(); ++next) {
    ++gaps[next->first - std::prev(next)->first];
  }
  // Of gaps that are as common as each other, the widest: the first is often from step 1.
  return std::max_element(gaps.rbegin(), gaps.rend(),
                          [](const auto& a, const auto& b) { return a.second < b.second; })
      ->first;
}

// The first step of `others` that `own` lacks, although it lies a whole interval from one that it
// has.
std::optional<int> first_unexplained_gap(const Readings& own, const Readings& others) {
  const int interval = interval_of(own);
  for (const auto& [step, reading] : others) {
    const auto after = own.upper_bound(step);
    const int distance =
        after == own.begin() ? after->first - step : step - std::prev(after)->first;
    if (distance >= interval) return step;
  }
  return std::nullopt;
}

// Steps that are not shared are not compared, so these faults would otherwise go unseen.
void check_side(const std::string& name, const CompareSide& side, const CompareSide& other,
                bool partial, Findings& findings) {
  const Readings& own = side.metrics().at(name);
  const Readings& others = other.metrics().at(name);
  bool finite = true;
  for (const auto& [step, reading] : own) {
    if (std::isfinite(reading.value) || !std::exchange(finite, false)) continue;
    const bool vanished = side.source.kind == kMegatronLog && std::isnan(reading.value);
    findings.add_for_metric(
        name, step,
        fmt::format("{} is {} in {}", name,
                    vanished ? "NaN, or missing from its line," : fmt::format("{}", reading.value),
                    side.label));
  }
  const std::optional<int> lacking = partial ? std::nullopt : first_unexplained_gap(own, others);
  if (!lacking) return;
  const int last = own.rbegin()->first;
  findings.add_for_metric(
      name, *lacking,
      (*lacking > last ? fmt::format("{} ends at step {} in {}, and at step {} in {}", name, last,
                                     side.label, others.rbegin()->first, other.label)
                       : fmt::format("{} lacks {} at step {}, which {} has", side.label, name,
                                     *lacking, other.label)) +
          "\n--partial compares only the steps that both have");
}

// Adds 1 to the steps of a side that counts from 0, unless the other does too, and says so.
std::string line_up_steps(CompareSide& a, CompareSide& b) {
  const auto is_from_zero = [](const CompareSide& side, const CompareSide& other) {
    const auto own = side.metrics().find("loss");
    const auto others = other.metrics().find("loss");
    return side.source.may_count_from_zero && own != side.metrics().end() &&
           others != other.metrics().end() &&
           counts_from_zero(own->second, others->second.rbegin()->first);
  };
  if (is_from_zero(a, b) == is_from_zero(b, a)) return "";
  CompareSide& side = is_from_zero(a, b) ? a : b;
  for (auto& [name, readings] : side.source.run.metrics) {
    Readings moved;
    for (const auto& [step, reading] : readings) moved[step + 1] = reading;
    readings = std::move(moved);
  }
  return fmt::format("{} counts its steps from 0, so 1 was added to each\n", side.label);
}

// Gives a line that says so, if anything was averaged.
std::string average_as_logged(const CompareSide& log, CompareSide& other) {
  if (log.source.kind != kMegatronLog || other.source.kind == kMegatronLog) return "";
  int changed = 0;
  for (auto& [name, readings] : other.source.run.metrics) {
    if (!name.ends_with("loss") || !log.metrics().contains(name)) continue;
    changed = std::max(changed, match_logged_means(log.metrics().at(name), readings));
  }
  if (changed == 0) return "";
  return fmt::format("at {}, {}'s loss is a mean over several, so {}'s was averaged alike\n",
                     counted(changed, "step"), log.label, other.label);
}

std::string metric_row(const std::string& name, const SeriesDifference& found, int64_t most) {
  const std::string steps =
      found.shared == most ? std::to_string(most) : fmt::format("{}/{}", found.shared, most);
  return fmt::format("{:<16} {:>6}  {:<24} {}\n", name, steps,
                     found.largest == 0
                         ? "0"
                         : fmt::format("{:.2g} at step {}", found.largest, found.largest_step),
                     found.beyond > 0 ? std::to_string(found.first_step) : "none");
}

// Gives the rows of the table.
std::string compare_metrics(const CompareRequest& request, const CompareSide& a,
                            const CompareSide& b, Findings& findings) {
  std::string rows;
  for (const auto& [name, rtol] : choose_compared(request, a, b)) {
    const Limits limits = limits_for(rtol);
    const Readings& ours = a.metrics().at(name);
    const Readings& theirs = b.metrics().at(name);
    const SeriesDifference found =
        series_difference(ours, theirs, limits.for_metric(name).value_or(Limit{}));
    if (found.shared == 0) {
      throw InputError({}, fmt::format("the two have {} at no common step", name),
                       "check that these are the files you meant");
    }
    const int64_t fewest = std::min(std::ssize(ours), std::ssize(theirs));
    if (!request.partial && int64_t{2} * found.shared < fewest) {
      findings.add_for_metric(
          name, theirs.begin()->first,
          fmt::format("the two have {} at other steps, and share only {}\n--partial compares those",
                      name, with_commas(found.shared)));
    }
    rows += metric_row(name, found, std::max(std::ssize(ours), std::ssize(theirs)));
    check_side(name, a, b, request.partial, findings);
    check_side(name, b, a, request.partial, findings);
    Comparison("reference", limits, findings)
        .metrics({{name, ours}}, {{name, theirs}}, Unmatched::kAllPass);
  }
  return rows;
}

void compare_tensors(const Source& a, const Source& b, Comparison& comparison) {
  if (a.record && b.record) return comparison.tensors(*a.record, *b.record);
  const auto tensors_of = [](const Source& source, const Source& other) {
    return source.record ? summarize(*source.record, other.run.captured_steps()).tensors
                         : source.run.tensors;
  };
  comparison.summaries(tensors_of(a, b), tensors_of(b, a));
}

// What only records and our goldens hold. Gives the lines that follow the table.
std::string compare_own_formats(const CompareSide& a, const CompareSide& b, const std::string& rtol,
                                Findings& findings) {
  const Limits limits = limits_for(rtol);
  Comparison("reference", limits, findings)
      .evaluations(a.source.run.evaluations, b.source.run.evaluations, Unmatched::kAllPass);
  Comparison comparison("reference", limits, findings);
  compare_tensors(a.source, b.source, comparison);
  std::string text;
  if (comparison.compared() > 0)
    text = fmt::format("and {}\n", counted(comparison.compared(), "tensor"));
  for (const auto& [side, other] : {std::pair{&a, &b}, {&b, &a}}) {
    for (const std::string& name : side->metric_names()) {
      if (other->metrics().contains(name)) continue;
      text += fmt::format("{} is not compared: only {} has it\n", name, side->label);
    }
    if (!side->source.record) continue;
    // An infinite reference would make the limit infinite too.
    for (const auto& [key, tensor] : side->source.record->tensors)
      require_finite(key, tensor, findings);
  }
  return text;
}

std::string findings_text(const Findings& findings) {
  std::string text;
  for (const Failure& failure : findings.failures()) {
    text += fmt::format("\n  step {}{}\n", failure.step.value_or(0),
                        failure.tensor.empty() ? "" : ", " + failure.tensor);
    for (const std::string& line : split(failure.message, '\n')) text += "    " + line + "\n";
  }
  return text;
}

}  // namespace

CompareResult compare_sources(const CompareRequest& request) {
  std::vector<Regex> patterns;
  for (const std::string& pattern : request.patterns)
    patterns.emplace_back(pattern, Location{"--pattern"});
  CompareSide a{"A", request.ours, read_source(request.ours, patterns)};
  CompareSide b{"B", request.theirs, read_source(request.theirs, patterns)};
  std::string text;
  for (const CompareSide* side : {&a, &b}) {
    text += fmt::format("{}  {}: {}\n", side->label, display_path(side->path), side->source.kind);
  }
  text += line_up_steps(a, b);
  text += average_as_logged(a, b) + average_as_logged(b, a);
  text += fmt::format("\n{:<16} {:>6}  {:<24} first divergent step\n", "metric", "steps",
                      "largest relative error");

  const Record unordered;
  Findings findings("compare", a.source.record ? *a.source.record : unordered);
  text += compare_metrics(request, a, b, findings);
  if (request.metrics.empty() && a.source.ours && b.source.ours) {
    text += compare_own_formats(a, b, request.rtol, findings);
  }
  if (findings.empty()) return {true, printable(text + "\nAGREE\n")};
  return {false, printable(text +
                           fmt::format("\nDIFFER from step {}, with B as the reference\n",
                                       findings.failures().front().step.value_or(0)) +
                           findings_text(findings))};
}

}  // namespace fp8check
