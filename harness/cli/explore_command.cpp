#include <fmt/format.h>

#include <random>

#include "harness/cli/run_flags.h"
#include "harness/diagnose/explore.h"
#include "harness/plan/case_id.h"
#include "harness/report/findings.h"
#include "harness/report/formats.h"
#include "harness/run/out_folder.h"

namespace fp8check {
namespace {

struct ExploreFlags {
  RunFlags run;
  double minutes = 30;
  int64_t cases = INT32_MAX;
  int beyond = 2;
  size_t budget = 60;
  uint32_t seed = std::random_device()();
};

std::vector<Draws> draws_of_each_file(const ExploreFlags& flags, const Host& host) {
  const Selection& selection = flags.run.selection;
  Selection unfiltered = selection;
  unfiltered.filters.clear();
  std::vector<Case> cases = select_cases(unfiltered, host.machine, host.environment.home).cases;
  std::map<Path, std::vector<Case>> by_file;
  for (const Case& subject : cases) by_file[subject.file->path].push_back(subject);
  apply_filters(selection, host.machine, cases);
  std::set<Path> wanted;
  for (const Case& subject : cases) wanted.insert(subject.file->path);

  const auto admits = [&selection, &host](const Case& subject) {
    std::vector<Case> one{subject};
    apply_filters(selection, host.machine, one);
    return !one.empty();
  };
  std::vector<Draws> files;
  for (const Path& path : wanted) {
    const std::vector<Case>& covered = by_file.at(path);
    Settings fixed;
    for (const std::string& text : selection.sets) {
      const auto [key, value] = parse_assignment(text, "--set");
      fixed.emplace_back(key, covered[0].file->read_setting(key, value, {"--set"}));
    }
    files.emplace_back(covered, fixed, admits, flags.beyond, flags.seed + files.size());
  }
  return files;
}

std::string tally_of(const Explorer& explorer) {
  int64_t failed = 0;
  for (const Finding& finding : explorer.findings) failed += 1 + std::ssize(finding.alike);
  return fmt::format("{} drawn: {} passed, {} failed, {} unsupported", explorer.drawn,
                     explorer.passed, failed, explorer.drawn - explorer.passed - failed);
}

// Gives the case file of each finding.
std::vector<Path> write_findings(const Explorer& explorer, uint32_t seed, const Path& out,
                                 const Environment& environment) {
  std::vector<Path> files;
  Json findings = Json::array();
  for (const Finding& finding : explorer.findings) {
    files.push_back(write_case_file(finding, out / "found", environment));
    Json alike = Json::object();
    for (const CaseResult& result : finding.alike)
      alike[result.id] = leading_failure(result).message;
    findings.push_back({{"file", files.back().lexically_relative(out).string()},
                        {"from", finding.result.id},
                        {"trigger", finding.trigger},
                        {"failure", case_details(finding.result)},
                        {"alike", alike}});
  }
  write_json(out / "explore.json", {{"version", 1},
                                    {"seed", seed},
                                    {"drawn", explorer.drawn},
                                    {"passed", explorer.passed},
                                    {"unsupported", explorer.unsupported},
                                    {"findings", findings}});
  return files;
}

void print_findings(const Explorer& explorer, const std::vector<Path>& files,
                    const Terminal& terminal) {
  for (size_t i = 0; i < files.size(); ++i) {
    const Finding& finding = explorer.findings[i];
    terminal.line();
    terminal.field("drawn", finding.result.id, Ink::kBold);
    print_failures(finding.result, terminal);
    if (!finding.trigger.empty())
      terminal.field("trigger", join(finding.trigger, " and "), Ink::kBold);
    if (!finding.alike.empty())
      terminal.field("alike", counted(std::ssize(finding.alike), "more draw"));
    terminal.field("reproduce", "fp8check run " + shell_quote(display_path(files[i])));
  }
  for (const auto& [reason, count] : explorer.unsupported)
    terminal.field("unsupported", fmt::format("{}: {}", counted(count, "draw"), reason),
                   Ink::kYellow);
}

ExitCode explore(const ExploreFlags& flags, const Invocation& invocation) {
  const Terminal terminal(invocation.out, invocation.environment);
  const Host host = flags.run.host(invocation.environment);
  std::vector<Draws> files = draws_of_each_file(flags, host);
  const OutFolder out(flags.run.out_folder());
  RunOptions options = flags.run.options();
  options.out = out.path();
  options.goldens = GoldenMode::kOff;
  options.workers = make_worker_pool(options, host);
  terminal.line(fmt::format("Exploring {} with --seed {}", counted(std::ssize(files), "case file"),
                            flags.seed));

  const std::chrono::milliseconds time(std::llround(flags.minutes * 60'000));
  Explorer explorer(std::move(files),
                    {std::chrono::steady_clock::now() + time, flags.cases, flags.budget}, options,
                    host);
  const auto save = [&] {
    return write_findings(explorer, flags.seed, out.path(), host.environment);
  };
  explorer.run([&](const Explorer&) {
    save();
    terminal.line(tally_of(explorer));
    invocation.out.flush();
  });
  print_findings(explorer, save(), terminal);
  terminal.line();
  if (!explorer.findings.empty()) {
    terminal.line(fmt::format("FOUND {}; {}", counted(std::ssize(explorer.findings), "failure"),
                              tally_of(explorer)),
                  Ink::kRed);
  } else if (explorer.drawn == 0 && !explorer.was_interrupted) {
    terminal.line("NOTHING TO DRAW: the cases cover all that their axes and --beyond allow");
  } else {
    terminal.line("FOUND NOTHING; " + tally_of(explorer), Ink::kBold);
  }
  if (explorer.was_interrupted) return kExitInterrupted;
  if (!explorer.findings.empty()) return kExitFailed;
  return explorer.passed > 0 ? kExitPassed : kExitNothingRan;
}

}  // namespace

Action define_explore(CLI::App& app) {
  const auto flags = std::make_shared<ExploreFlags>();
  flags->run.declare_cases(app);
  app.add_option("--minutes", flags->minutes, "After this long, nothing more is started")
      ->check(CLI::Range(0.01, 1e5))
      ->capture_default_str();
  app.add_option("--draws", flags->cases, "The most configurations to draw")
      ->check(CLI::Range(1, INT32_MAX));
  app.add_option("--beyond", flags->beyond, "The most options to change beside the matrix's axes")
      ->check(CLI::Range(0, 100))
      ->capture_default_str();
  app.add_option("--budget", flags->budget, "The most configurations to try in shrinking a failure")
      ->check(CLI::Range(0, 100000))
      ->capture_default_str();
  app.add_option("--seed", flags->seed, "Of the draws; by default a new one");
  flags->run.declare_execution(app);
  return [flags](const Invocation& invocation) { return explore(*flags, invocation); };
}

}  // namespace fp8check
