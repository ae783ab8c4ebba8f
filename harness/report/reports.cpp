#include "harness/report/reports.h"

#include <fcntl.h>

#include <array>

#include "harness/report/formats.h"

namespace fp8check {
namespace {

struct ReportFile {
  std::string_view name;
  std::string (*render)(const Overview&);
};

constexpr std::array kReportFiles = {
    ReportFile{"junit.xml", junit_xml},
    ReportFile{"summary.md", summary_markdown},
    ReportFile{"report.html", page_html},
};

void append_step_summary(const Overview& overview, const Path& path, const Terminal& terminal) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file || !write_all(file.get(), summary_markdown(overview))) {
    terminal.line("  cannot write the job's summary to " + path.string(), Ink::kYellow);
  }
}

}  // namespace

void write_report_files(const Results& results, const Path& folder) {
  write_report_files(overview_of(results, folder));
}

void write_report_files(const Overview& overview) {
  for (const ReportFile& report : kReportFiles)
    write_file(overview.folder / report.name, report.render(overview));
}

void print_report(const Results& results, const Path& folder, const Environment& environment,
                  std::ostream& out) {
  print_report(overview_of(results, folder), environment, out);
}

void print_report(const Overview& overview, const Environment& environment, std::ostream& out) {
  const Terminal terminal(out, environment);
  print_overview(overview, terminal);
  // A shard's blame rests on part of the cases, so the action leaves all this to the merge.
  if (environment.get("GITHUB_ACTIONS") == "true" &&
      environment.get("FP8CHECK_ANNOTATE") != "off") {
    out << github_annotations(overview, environment);
    if (const auto path = environment.get("GITHUB_STEP_SUMMARY"))
      append_step_summary(overview, *path, terminal);
  }
  out.flush();
}

std::string markup_text(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) {
    switch (c) {
      case '&':
        result += "&amp;";
        break;
      case '<':
        result += "&lt;";
        break;
      case '>':
        result += "&gt;";
        break;
      case '"':
        result += "&quot;";
        break;
      default:
        result += c;
    }
  }
  return result;
}

std::string markup_line(std::string_view text) {
  return join(split(markup_text(text), '\n'), "&#10;");
}

}  // namespace fp8check
