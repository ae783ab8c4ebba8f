#include "harness/cli/run_chosen.h"
#include "harness/diagnose/doctor.h"
#include "harness/report/terminal.h"

namespace fp8check {
namespace {

std::vector<FileProspect> prospects_of(RunFlags flags, const Host& host) {
  if (flags.selection.targets.empty() && !std::filesystem::is_directory("cases")) {
    const Path shipped = host.environment.home / "cases";
    if (!std::filesystem::is_directory(shipped)) return {};
    flags.selection.targets = {shipped.string()};
  }
  const RunOptions options = flags.options();
  return examine_cases(choose_cases(flags, options, host).listing.cases, options, host);
}

ExitCode run_doctor(const RunFlags& flags, const Invocation& invocation) {
  const Terminal terminal(invocation.out, invocation.environment);
  const Host host = flags.host(invocation.environment);
  // First, since a case that needs the core starts the command again once that is built.
  const std::vector<FileProspect> prospects = prospects_of(flags, host);
  terminal.line("This machine", Ink::kBold);
  for (const auto& [subject, text, advice] : examine_machine(host)) {
    terminal.field(subject, text);
    if (!advice.empty()) terminal.field("  warning", advice, Ink::kYellow);
  }

  bool all_run = true;
  terminal.line();
  for (const auto& [file, runnable, obstacles] : prospects) {
    terminal.line(file, Ink::kBold);
    for (const std::string& line : runnable) terminal.line("    " + line);
    for (const std::string& line : obstacles) terminal.line("    " + line, Ink::kYellow);
    all_run = all_run && obstacles.empty();
  }
  return all_run || flags.strict <= 0 ? kExitPassed : kExitFailed;
}

}  // namespace

Action define_doctor(CLI::App& app) {
  const auto flags = std::make_shared<RunFlags>();
  flags->declare_selection(app);
  flags->declare_execution(app);
  app.add_flag("--strict", flags->strict, "Exit 1 if some case cannot run here");
  return [flags](const Invocation& invocation) { return run_doctor(*flags, invocation); };
}

}  // namespace fp8check
