#pragma once

#include <ostream>

#include "harness/report/overview.h"

namespace fp8check {

// Writes every report that is a file (JUnit, the page, the summary) into `folder`. Also called
// before the first launch, so that a killed run leaves a JUnit file that is not green.
void write_report_files(const Results& results, const Path& folder);
void write_report_files(const Overview& overview);

// The closing report. Under GitHub Actions, also the annotations and the step summary.
void print_report(const Results& results, const Path& folder, const Environment& environment,
                  std::ostream& out);
void print_report(const Overview& overview, const Environment& environment, std::ostream& out);

}  // namespace fp8check
