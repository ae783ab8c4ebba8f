#include "harness/cli/run_chosen.h"
#include "harness/report/reports.h"

namespace fp8check {

Action define_run(CLI::App& app) {
  const auto flags = std::make_shared<RunFlags>();
  flags->declare_selection(app);
  flags->declare_execution(app);
  flags->declare_verdict(app);
  return [flags](const Invocation& invocation) {
    const Host host = flags->host(invocation.environment);
    const RunOptions options = flags->options();
    const Chosen chosen = choose_cases(*flags, options, host);
    if (flags->failed && chosen.listing.cases.empty()) {
      invocation.out << "None of these cases failed in the last run.\n";
      return kExitNothingRan;
    }
    const Finished finished = run_chosen(chosen, *flags, options, host, invocation);
    print_report(finished.results, finished.folder, invocation.environment, invocation.out);
    return exit_code(finished.results);
  };
}

}  // namespace fp8check
