// From the command line to a list of cases.
#pragma once

#include <vector>

#include "harness/plan/device_choice.h"
#include "harness/plan/expand.h"

namespace fp8check {

struct Selection {
  Strings targets;  // files, folders and ids; none stands for `cases`
  Strings filters;  // all must hold
  Strings tiers;
  Strings sets;  // KEY=VALUE
  DeviceRequest device_choice;
};

struct Listing {
  std::vector<Case> cases;              // in the order of the targets, with no id twice
  std::vector<ExpansionSummary> files;  // of those that were expanded, before any filter
};

// `home` holds the shipped runners/ and cases/. Reports the problems of all files at once.
Listing select_cases(const Selection& selection, const Machine& machine, const Path& home);

// Keeps those for which each of the selection's filters holds.
void apply_filters(const Selection& selection, const Machine& machine, std::vector<Case>& cases);

// The shortest argument that selects `subject` from the working folder.
std::string target_for(const Case& subject, const Path& home);
// The id behind its file's folder.
std::string target_in_folder(const Path& case_file, const std::string& id);

}  // namespace fp8check
