#include "harness/run/repeat.h"

#include <fmt/format.h>

#include <algorithm>

namespace fp8check {
namespace {

std::vector<Failure> differences(const FinishedRun& first, FinishedRun again) {
  again.spec.golden_folder.reset();
  std::vector<Failure> failures;
  for (const CheckResult& check : judge(again, {.twin = &first}).checks) {
    failures.insert(failures.end(), check.failures.begin(), check.failures.end());
  }
  return failures;
}

}  // namespace

void require_repeatable(const FinishedRun& first, const std::vector<const FinishedRun*>& repeats,
                        Verdict& verdict) {
  const auto twin = std::find_if(verdict.checks.begin(), verdict.checks.end(),
                                 [](const CheckResult& result) { return result.check == "twin"; });
  if (repeats.empty() || !first.own.passed() || twin == verdict.checks.end()) return;
  if (twin->status == Status::kNotApplicable) {
    *twin = {"twin", Status::kPass, "bitwise", fmt::format("equal in {} runs", repeats.size() + 1)};
  }
  for (size_t i = 0; i < repeats.size(); ++i) {
    std::vector<Failure> failures = differences(first, *repeats[i]);
    if (failures.empty()) continue;
    Failure& failure = failures.front();
    failure.check = "twin";
    failure.message = fmt::format("not deterministic: run {} of {} differs from the first\n{}",
                                  i + 2, repeats.size() + 1, failure.message);
    twin->status = Status::kFail;
    twin->note.clear();
    twin->failures.insert(twin->failures.begin(), std::move(failure));
    return;
  }
}

}  // namespace fp8check
