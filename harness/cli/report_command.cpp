#include <algorithm>

#include "harness/cli/commands.h"
#include "harness/report/formats.h"
#include "harness/report/merge.h"
#include "harness/report/reports.h"
#include "harness/run/out_folder.h"

namespace fp8check {
namespace {

struct ReportFlags {
  std::vector<Path> inputs;
  std::string out;
  int strict = 0;  // 1 or -1 where it is stated
  bool allow_missing = false;
};

bool holds_a_part(const Path& folder, const std::vector<Part>& parts) {
  std::error_code absent;
  return std::any_of(parts.begin(), parts.end(), [&](const Part& part) {
    return std::filesystem::equivalent(part.folder, folder, absent);
  });
}

ExitCode write_reports(const ReportFlags& flags, const Invocation& invocation) {
  std::vector<Part> parts =
      read_parts(flags.inputs.empty() ? std::vector{OutFolder::previous({})} : flags.inputs);
  const Path wanted = !flags.out.empty()  ? Path(flags.out)
                      : parts.size() == 1 ? parts[0].folder
                                          : "fp8check-out/merged";
  // A run's own results.json is never rewritten; only the reports beside it are.
  const bool in_place = holds_a_part(wanted, parts);
  if (in_place && parts.size() > 1) {
    throw InputError({display_path(wanted)},
                     "the merge would replace one of the results that it reads",
                     "give --out a folder that lies outside the inputs");
  }
  std::optional<OutFolder> lock;
  if (in_place) {
    OutFolder::refuse_foreign_files(wanted);
  } else {
    lock.emplace(wanted, true);
  }
  Results results =
      merge_results(std::move(parts), in_place ? std::nullopt : std::optional(wanted));
  results.strict =
      flags.strict == 0 ? results.strict || invocation.environment.in_ci() : flags.strict > 0;
  if (flags.allow_missing) {
    std::ranges::copy(results.missing, std::back_inserter(results.allowed_missing));
    results.missing.clear();
  }
  const Overview overview = overview_of(results, wanted);
  if (!in_place) write_results(results, overview.groups, wanted);
  write_report_files(overview);
  print_report(overview, invocation.environment, invocation.out);
  return exit_code(results);
}

}  // namespace

Action define_report(CLI::App& app) {
  const auto flags = std::make_shared<ReportFlags>();
  app.add_option("results", flags->inputs,
                 "Folders with results, in them or below; by default the last run's")
      ->type_name("DIR");
  app.add_option("--out", flags->out,
                 "Where to write; by default beside a single input, else fp8check-out/merged")
      ->type_name("DIR");
  app.add_flag("--strict,!--no-strict", flags->strict,
               "Fail on unsupported cases; the default where CI is set, or a run was strict");
  app.add_flag("--allow-missing", flags->allow_missing, "Judge only the shards that are there");
  return [flags](const Invocation& invocation) { return write_reports(*flags, invocation); };
}

}  // namespace fp8check
