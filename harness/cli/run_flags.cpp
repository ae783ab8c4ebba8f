#include "harness/cli/run_flags.h"

#include <fmt/format.h>

#include "harness/launch/launcher.h"

namespace fp8check {
namespace {

// A flag that may be repeated, and takes one value each time: the next word may be a case.
CLI::Option* add_repeated(CLI::App& app, const std::string& flag, Strings& values,
                          const std::string& type, const std::string& help) {
  return app
      .add_option_function<std::string>(
          flag, [](const std::string&) {}, help)
      ->each([&values](const std::string& value) { values.push_back(value); })
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->type_name(type);
}

// As a shell splits it, with quotes and no expansion.
Strings split_words(const std::string& line) {
  Strings words;
  char quote = 0;
  bool in_word = false;
  for (const char c : line) {
    const bool is_gap = quote == 0 && std::isspace(static_cast<unsigned char>(c)) != 0;
    if (!is_gap && !in_word) words.emplace_back();
    in_word = !is_gap;
    if (c == quote || (quote == 0 && (c == '\'' || c == '"'))) {
      quote = c == quote ? '\0' : c;
    } else if (!is_gap) {
      words.back() += c;
    }
  }
  if (quote != 0) throw InputError({"--prefix"}, "a quote is not closed", "close it");
  return words;
}

}  // namespace

void RunFlags::declare_cases(CLI::App& app) {
  app.add_option("cases", selection.targets, "Case files, folders or ids; by default `cases`")
      ->type_name("FILE|DIR|ID");
  add_repeated(app, "--filter", selection.filters, "EXPR", "Only the cases for which this holds");
  add_repeated(app, "--tier", selection.tiers, "T", "Only the files of this tier: L0, L1 or L2");
  add_repeated(app, "--set", selection.sets, "KEY=VALUE", "Set a key in every case");
}

void RunFlags::declare_selection(CLI::App& app) {
  declare_cases(app);
  app.add_option("--shard", shard, "Only the I-th of N parts of about equal length")
      ->type_name("I/N");
  app.add_option("--durations", durations,
                 "Earlier results, to balance shards and start the longest first")
      ->type_name("RESULTS");
  app.add_flag("--failed", failed, "Only the cases that failed in the last run");
}

void RunFlags::declare_execution(CLI::App& app) {
  app.add_option("--device", selection.device_choice.device,
                 "By default cuda, where there is a GPU")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--transport", selection.device_choice.transport,
                 "One of the trainer's, such as nccl or threads")
      ->type_name("NAME");
  app.add_option("--launcher", launch.launcher, "What starts the ranks")
      ->check(CLI::IsMember(launcher_names()));
  add_repeated(app, "--launcher-arg", launch.arguments, "ARG", "An argument for srun or torchrun");
  app.add_option("--hosts", launch.hosts,
                 "For torchrun: the hosts, of which the first is the master")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B");
  app.add_option("--prefix", prefix,
                 "A command to put in front of each process, such as a container's")
      ->type_name("WORDS");
  app.add_option("-j,--jobs", jobs, "Runs at once; by default what the cores and GPUs take")
      ->check(CLI::Range(1, 4096));
  app.add_flag("--cold", cold, "Start every process afresh, with no warm worker");
  app.add_option("--out", out, "The folder for results; by default a new one under fp8check-out")
      ->type_name("DIR");
  app.add_option("--keep", keep_mib, "MiB of tensors to keep of the runs that passed")
      ->check(CLI::Range(0, 1 << 30))
      ->capture_default_str();
  app.add_option("--golden", golden, "The folder of goldens; by default `golden`, beside `cases`")
      ->type_name("DIR");
}

void RunFlags::declare_verdict(CLI::App& app) {
  add_repeated(app, "--label", labels, "KEY=VALUE",
               "Names this environment; an axis of merged reports");
  app.add_flag("--strict,!--no-strict", strict,
               "Fail on unsupported cases; the default where CI is set");
  declare_no_golden(app);
  declare_repeat(app);
  CLI::Option* no_reruns = app.add_flag(
      "--no-pinpoint", no_pinpoint,
      "Do not run a failure again to find its condition, first step and first operator");
  CLI::Option* shrink = app.add_flag("--shrink", shrinks,
                                     "Shrink failures until each has a trigger that explains it");
  shrink->excludes(no_reruns);
  declare_budget(app, 600)->needs(shrink);
  app.add_flag("--continue", resume, "Run only what the last run left undone, in its folder");
}

void RunFlags::declare_repeat(CLI::App& app) {
  app.add_option("--repeat", repeat, "Run each case this often, and demand equal bits")
      ->check(CLI::Range(1, kMostRepeats));
}

CLI::Option* RunFlags::declare_budget(CLI::App& app, size_t by_default) {
  budget = by_default;
  return app.add_option("--budget", budget, "The most configurations to try in shrinking")
      ->check(CLI::Range(1, 100000))
      ->capture_default_str();
}

void RunFlags::declare_no_golden(CLI::App& app) {
  app.add_flag("--no-golden", no_golden, "Turn the golden check off");
}

std::optional<Path> RunFlags::out_folder() const {
  return out.empty() ? std::nullopt : std::optional<Path>(out);
}

Host RunFlags::host(const Environment& environment) const {
  LaunchOptions full = launch;
  full.prefix = split_words(prefix);
  if (!launch.hosts.empty() && launch.launcher != "torchrun") {
    throw InputError({"--hosts"}, "only torchrun takes hosts", "add --launcher torchrun");
  }
  if (!launch.arguments.empty() && launch.launcher == "local") {
    throw InputError({"--launcher-arg"}, "there is no launcher to take it", "add --launcher");
  }
  return Host::probe(environment, full);
}

RunOptions RunFlags::options() const {
  RunOptions result{.device_choice = selection.device_choice,
                    .goldens = no_golden ? GoldenMode::kOff : GoldenMode::kCheck,
                    .jobs = jobs,
                    .warm = !cold,
                    .repeat = repeat,
                    .kept_bytes = keep_mib * (1 << 20)};
  if (!golden.empty()) result.golden_folder = std::filesystem::absolute(golden);
  if (durations.empty()) return result;
  for (const CaseResult& past : read_results(durations).cases) {
    if (past.seconds > 0) result.durations[past.id] = past.seconds;
  }
  return result;
}

}  // namespace fp8check
