#include "harness/cli/commands.h"
#include "harness/import/compare.h"

namespace fp8check {

Action define_compare(CLI::App& app) {
  const auto request = std::make_shared<CompareRequest>();
  const auto paths = std::make_shared<std::array<std::string, 2>>();
  app.add_option("A", paths->at(0), "A record, golden, log, or TensorBoard file or folder")
      ->required();
  app.add_option("B", paths->at(1), "Another, which is the reference")->required();
  app.add_option("--rtol", request->rtol,
                 "The relative tolerance; by default the printed digits, or 1e-9");
  app.add_option("--metric", request->metrics, "Compare only this: NAME or NAME=RTOL; repeatable")
      ->allow_extra_args(false);
  app.add_option("--pattern", request->patterns, "A regular expression for another trainer's log")
      ->allow_extra_args(false);
  app.add_flag("--partial", request->partial, "Compare only the steps that both have");
  return [request, paths](const Invocation& invocation) {
    request->ours = paths->at(0);
    request->theirs = paths->at(1);
    const CompareResult result = compare_sources(*request);
    invocation.out << inert(result.text);
    return result.agree ? kExitPassed : kExitFailed;
  };
}

}  // namespace fp8check
