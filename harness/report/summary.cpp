// The Markdown summary of a GitHub job. Text from a run goes only inside HTML blocks, escaped and
// on one line: Markdown is not read there, and no blank line can end the block.
#include <fmt/format.h>

#include <algorithm>

#include "harness/report/findings.h"
#include "harness/report/formats.h"

namespace fp8check {
namespace {

// GitHub discards a summary above 1 MiB. The rest is left to other writers in the same step.
constexpr size_t kLargestSummary = 500'000;
constexpr size_t kItemsInSummary = 50;
constexpr size_t kLongestSummaryText = 4'000;

std::string tagged(std::string_view tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>", tag, markup_line(clipped(text, kLongestSummaryText)));
}

std::string list_of(const Strings& items) {
  std::string list = "<ul>\n";
  for (size_t i = 0; i < std::min(items.size(), kItemsInSummary); ++i) {
    list += tagged("li", items[i]) + "\n";
  }
  if (items.size() > kItemsInSummary) {
    list += fmt::format("<li>and {} more</li>\n", items.size() - kItemsInSummary);
  }
  return list + "</ul>";
}

std::string folded_list(const std::string& title, const Strings& items, bool open) {
  return fmt::format("<details{}>{}\n{}</details>", open ? " open" : "", tagged("summary", title),
                     list_of(items));
}

std::string group_section(const Overview& overview, const Group& group) {
  const CaseResult& example = overview.results.cases[group.example];
  Strings blocks = {"<h3>" + tagged("code", group_title(overview, group)) + "</h3>",
                    tagged("p", group_counts(overview, group)),
                    tagged("pre", case_details(example))};
  for (const std::string& symptom : other_symptoms(overview, group))
    blocks.push_back(tagged("p", symptom));
  if (!group.alternatives.empty()) {
    blocks.push_back(folded_list("Left open: these cases cannot tell that condition from",
                                 group.alternatives, true));
    blocks.push_back(tagged("pre", shrink_command(example)));
  }
  if (!group.smallest.empty()) blocks.push_back(folded_list("Smallest", group.smallest, true));
  Strings names;
  for (const size_t index : group.cases) names.push_back(case_name(overview.results.cases[index]));
  blocks.push_back(folded_list(counted(static_cast<int64_t>(names.size()), "case"), names, false));
  return join(blocks, "\n\n");
}

}  // namespace

std::string summary_markdown(const Overview& overview) {
  Strings sections = {"## fp8check: " + overview.headline, list_of(overview.facts)};
  for (const Group& group : overview.groups) sections.push_back(group_section(overview, group));
  for (const Remark& remark : overview.remarks) {
    sections.push_back(folded_list(remark.title, remark.items, remark.fails_run || remark.is_fact));
  }
  std::string summary;
  for (const std::string& section : sections) {
    if (summary.size() + section.size() > kLargestSummary) {
      return summary + "The rest does not fit here: see `report.html` in the artifact.\n";
    }
    summary += section + "\n\n";
  }
  return summary;
}

}  // namespace fp8check
