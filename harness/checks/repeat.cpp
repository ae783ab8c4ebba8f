// `repeat`: a case gives the same bits each time it runs.
#include "harness/checks/repeat.h"

#include <fmt/format.h>

namespace fp8check {

CheckResult check_repeats(const FinishedRun& first,
                          const std::vector<const FinishedRun*>& repeats) {
  CheckResult result{.check = check_against(Reference::kRepeat)};
  if (!first.own.passed()) {
    result.note = "the first run failed";
    return result;
  }
  for (size_t i = 0; i < repeats.size(); ++i) {
    FinishedRun again = *repeats[i];
    again.spec.golden_folder.reset();
    // A further run is a twin in which no key is reset.
    for (const CheckResult& check : judge(again, {.twin = &first}).checks) {
      if (check.failures.empty()) continue;
      Failure& failure = result.failures.emplace_back(check.failures.front());
      replace_all(failure.message, "twin", "first run");
      failure.check = result.check;
      failure.message = fmt::format("not deterministic: run {} of {} differs from the first\n{}",
                                    i + 2, repeats.size() + 1, failure.message);
      result.status = Status::kFail;
      return result;
    }
  }
  return {result.check, Status::kPass, "bitwise",
          fmt::format("equal in {} runs", repeats.size() + 1)};
}

}  // namespace fp8check
