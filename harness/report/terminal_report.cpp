// The closing report in the terminal.
#include <fmt/format.h>

#include <algorithm>

#include "harness/report/findings.h"
#include "harness/report/first_operator.h"
#include "harness/report/formats.h"

namespace fp8check {
namespace {

constexpr size_t kGroupsPrinted = 12;  // in full; the others get a line each
constexpr size_t kItemsPrinted = 6;
constexpr size_t kFactsPrinted = 30;
constexpr size_t kLogLinesPrinted = 12;
constexpr size_t kMessageLinesPrinted = 20;
constexpr size_t kLongestPrintedLine = 400;
constexpr size_t kTitleWidth = 40;

void print_failure(const Failure& failure, const Terminal& terminal) {
  Strings lines = split(trim(failure.message), '\n');
  lines.resize(std::min(lines.size(), kMessageLinesPrinted));
  if (!place_of(failure).empty()) lines.insert(lines.begin(), place_of(failure));
  if (!trim(failure.log_tail).empty()) {
    const Strings log = split(trim(failure.log_tail), '\n');
    for (size_t i = log.size() - std::min(log.size(), kLogLinesPrinted); i < log.size(); ++i) {
      lines.push_back("| " + log[i]);
    }
  }
  for (std::string& line : lines) line = clipped(line, kLongestPrintedLine);
  terminal.field(failure.check, join(lines, "\n"), Ink::kRed);
}

void print_group(const Overview& overview, const Group& group, const Terminal& terminal) {
  const std::string title = group_title(overview, group);
  const std::string counts = group_counts(overview, group);
  const std::string gap(counts.empty() ? 0 : kTitleWidth + 2 - std::min(title.size(), kTitleWidth),
                        ' ');
  terminal.stream() << "\n  " << terminal.paint(title, Ink::kBold) << gap << inert(counts) << '\n';

  const CaseResult& example = overview.results.cases[group.example];
  print_failures(example, terminal);
  for (const std::string& symptom : other_symptoms(overview, group))
    terminal.field("shows too", symptom);
  if (!group.alternatives.empty()) {
    terminal.field("left open", "these cases cannot tell that condition from:", Ink::kYellow);
    for (const std::string& alternative : group.alternatives)
      terminal.field("", "  " + alternative);
    terminal.field("settle it", shrink_command(example));
  }
  if (!group.smallest.empty()) terminal.field("smallest", join(group.smallest, "\n"));
  if (!example.reproduce.empty()) terminal.field("reproduce", example.reproduce);
}

void print_remark(const Remark& remark, const Terminal& terminal) {
  terminal.line();
  terminal.line("  " + remark.title, remark.fails_run ? Ink::kRed
                                     : remark.is_fact ? Ink::kBold
                                                      : Ink::kYellow);
  const size_t most = remark.is_fact ? kFactsPrinted : kItemsPrinted;
  for (size_t i = 0; i < std::min(remark.items.size(), most); ++i) {
    for (const std::string& line : split(clipped(remark.items[i], 2 * kLongestPrintedLine), '\n')) {
      terminal.line("    " + line);
    }
  }
  if (remark.items.size() > most) {
    terminal.line(fmt::format("    and {} more", remark.items.size() - most), Ink::kDim);
  }
}

}  // namespace

void print_failures(const CaseResult& result, const Terminal& terminal) {
  print_failure(leading_failure(result), terminal);
  if (const std::string text = first_operator_text(result); !text.empty())
    terminal.field("first wrong", clipped(text, kMessageLinesPrinted * kLongestPrintedLine),
                   Ink::kRed);
  const std::vector<const CheckResult*> failed = failed_checks(result);
  Strings others;
  // A feature that never ran has no step or tensor, so the first failure that has one follows it.
  bool located = leading_failure(result).step.has_value();
  for (size_t i = 1; i < failed.size(); ++i) {
    const Failure failure = first_failure(*failed[i]);
    if (failure.step && !std::exchange(located, true)) {
      print_failure(failure, terminal);
    } else {
      others.push_back(failure.step ? fmt::format("{} (step {})", failure.check, *failure.step)
                                    : failure.check);
    }
  }
  if (!others.empty()) terminal.field("also fails", join(others, ", "));
}

void print_overview(const Overview& overview, const Terminal& terminal) {
  const bool passed = exit_code(overview.results) == kExitPassed;
  terminal.line();
  terminal.line(overview.headline, passed ? Ink::kGreen : Ink::kRed);
  for (size_t i = 0; i < std::min(overview.groups.size(), kGroupsPrinted); ++i) {
    print_group(overview, overview.groups[i], terminal);
  }
  for (size_t i = kGroupsPrinted; i < overview.groups.size(); ++i) {
    const Group& group = overview.groups[i];
    terminal.line("\n  " + group_title(overview, group), Ink::kBold);
    terminal.line(
        "    " + clipped(case_summary(overview.results.cases[group.example]), kLongestPrintedLine));
  }
  for (const Remark& remark : overview.remarks) print_remark(remark, terminal);
  terminal.line();
  for (const std::string& fact : overview.facts) terminal.line("  " + fact);
  terminal.line("  report: " + display_path(overview.folder / "report.html"), Ink::kDim);
}

}  // namespace fp8check
