// GitHub annotations: one for each cause, on the line of the case file.
#include <fmt/format.h>

#include <algorithm>

#include "harness/report/findings.h"
#include "harness/report/formats.h"

namespace fp8check {
namespace {

constexpr size_t kAnnotationsOfLevel = 10;  // in one step; GitHub drops the others
constexpr size_t kLongestAnnotation = 4'000;
constexpr size_t kLongestAnnotationTitle = 250;

struct Annotation {
  std::string title;
  std::string message;
  const CaseResult* at = nullptr;
};

std::string command_data(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : inert(text)) {
    result += special.find(c) == std::string::npos ? std::string(1, c)
                                                   : fmt::format("%{:02X}", static_cast<int>(c));
  }
  return result;
}

std::string command_property(std::string_view text) {
  return command_data(text, "%\n:,");
}

// GitHub takes paths from the root of the checkout, wherever the step runs.
std::string path_in_workspace(const std::string& file, const Environment& environment) {
  const std::optional<std::string> workspace = environment.get("GITHUB_WORKSPACE");
  if (!workspace) return file;
  const Path relative =
      std::filesystem::absolute(file).lexically_normal().lexically_relative(*workspace);
  return relative.empty() || *relative.begin() == ".." ? file : relative.string();
}

std::string commands_for(std::string_view level, std::vector<Annotation> annotations,
                         const Environment& environment) {
  if (annotations.size() > kAnnotationsOfLevel) {
    const size_t left_out = annotations.size() - kAnnotationsOfLevel + 1;
    annotations.resize(kAnnotationsOfLevel - 1);
    annotations.push_back(
        {"fp8check", fmt::format("{} more findings are in the job's summary", left_out)});
  }
  std::string commands;
  for (const auto& [title, message, at] : annotations) {
    const std::string place =
        at == nullptr || at->file.empty()
            ? ""
            : fmt::format("file={},line={},",
                          command_property(path_in_workspace(at->file, environment)),
                          std::max(at->line, 1));
    commands += fmt::format("::{} {}title={}::{}\n", level, place,
                            command_property(clipped(title, kLongestAnnotationTitle)),
                            command_data(clipped(message, kLongestAnnotation), "%\n"));
  }
  return commands;
}

}  // namespace

std::string github_annotations(const Overview& overview, const Environment& environment) {
  std::vector<Annotation> errors, warnings;
  for (const Group& group : overview.groups) {
    const CaseResult& example = overview.results.cases[group.example];
    errors.push_back(
        {group_title(overview, group),
         std::string(trim(group_counts(overview, group) + "\n" + case_details(example))),
         &example});
  }
  for (const Remark& remark : overview.remarks) {
    if (remark.is_fact) continue;
    (remark.fails_run ? errors : warnings).push_back({remark.title, join(remark.items, "\n")});
  }
  if (errors.empty() && exit_code(overview.results) != kExitPassed)
    errors.push_back({"fp8check", overview.headline});
  return commands_for("error", errors, environment) +
         commands_for("warning", warnings, environment);
}

}  // namespace fp8check
