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

}  // namespace fp8check
