// The reports. Each is one file in this folder; reports.cpp has the table of those that are files.
#pragma once

#include <string>

#include "harness/report/overview.h"
#include "harness/report/terminal.h"

namespace fp8check {

void print_overview(const Overview& overview, const Terminal& terminal);
// A case's failed checks, the leading one in full.
void print_failures(const CaseResult& result, const Terminal& terminal);

std::string junit_xml(const Overview& overview);
std::string summary_markdown(const Overview& overview);
std::string page_html(const Overview& overview);
// Workflow commands, one a line.
std::string github_annotations(const Overview& overview, const Environment& environment);

// Any bytes as the text of an XML or HTML element.
std::string markup_text(std::string_view text);
// As the value of an attribute, or text that must stay on one line.
std::string markup_line(std::string_view text);

// The content of results.json.
std::string results_text(const Results& results, const std::vector<Group>& groups);

// As write_results, for a caller that has the groups already.
void write_results(const Results& results, const std::vector<Group>& groups, const Path& folder);

}  // namespace fp8check
