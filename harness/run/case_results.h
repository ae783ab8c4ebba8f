// From plans and verdicts to the entries of results.json.
#pragma once

#include "harness/checks/judge.h"
#include "harness/run/run.h"

namespace fp8check {

// Makes the entries, all `not-run`. Looks for each case file once, to spell its commands.
class EntryWriter {
 public:
  EntryWriter(const RunOptions& options, const Host& host, Variables labels);

  CaseResult entry(const Case& subject, const std::string& device, const std::string& transport);

 private:
  const Host& host_;
  Variables labels_;
  Strings flags_;                                   // that a reproduction needs
  std::map<const CaseFile*, std::string> folders_;  // to put in front of its ids
};

FileResult describe_file(const CaseFile& file);
// Fills in the keys that the case's baseline and twin compare, and those that they leave out.
void describe_comparisons(const PlannedCase& planned, CaseResult& result);

// Fills in how the run went, and the outcome that the verdict and the file's `expect` give.
void settle(CaseResult& result, const Case& subject, const FinishedRun& finished, Verdict verdict,
            const Path& out);

// Refuses an `expect` that names an unknown check.
void validate_expect(const CaseFile& file);

}  // namespace fp8check
