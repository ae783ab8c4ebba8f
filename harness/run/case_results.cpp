#include "harness/run/case_results.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/secrets.h"
#include "harness/plan/selection.h"

namespace fp8check {
namespace {

Strings reproduction_flags(const RunOptions& options, const Host& host) {
  Strings flags;
  const auto add = [&](const std::string& flag, const std::string& value) {
    if (!value.empty()) flags.insert(flags.end(), {flag, value});
  };
  add("--device", options.device_choice.device);
  add("--transport", options.device_choice.transport);
  if (options.goldens == GoldenMode::kOff) {
    flags.emplace_back("--no-golden");
  } else if (options.golden_folder) {
    add("--golden", display_path(*options.golden_folder));
  }
  if (options.repeat > 1) add("--repeat", std::to_string(options.repeat));
  if (host.launch.launcher != "local") add("--launcher", host.launch.launcher);
  for (const std::string& argument : host.launch.arguments) {
    flags.push_back("--launcher-arg=" + argument);
  }
  add("--hosts", join(host.launch.hosts, ","));
  add("--prefix", shell_line(host.launch.prefix));
  Secrets secrets(host.environment);
  secrets.learn_command(flags);
  for (std::string& flag : flags) flag = secrets.scrub(flag);
  return flags;
}

void describe_run(CaseResult& result, const FinishedRun& finished, const Path& out) {
  const auto inside = [&](const Path& path) { return path.lexically_relative(out).string(); };
  result.folder = inside(finished.outcome.folder);
  result.retries = finished.outcome.retries;
  result.seconds = finished.outcome.seconds;
  result.phases.clear();
  for (size_t i = 0; i < finished.outcome.phases.size(); ++i) {
    const PhaseOutcome& phase = finished.outcome.phases[i];
    std::vector<ProcessOutcome> processes = phase.processes;
    std::sort(processes.begin(), processes.end(),
              [](const auto& a, const auto& b) { return a.rank < b.rank; });
    PhaseResult& entry =
        result.phases.emplace_back(PhaseResult{finished.spec.phases[i].name, phase.command});
    for (const ProcessOutcome& process : processes) entry.logs.push_back(inside(process.log));
  }
}

bool fails_as_said(const Verdict& verdict, const KnownFailure& known) {
  const auto says_it = [&](const Failure& failure) {
    return failure.message.find(known.says) != std::string::npos;
  };
  return known.says.empty() || std::ranges::any_of(verdict.checks, [&](const CheckResult& check) {
           return is_in(check.check, known.checks) && std::ranges::any_of(check.failures, says_it);
         });
}

void apply_expect(CaseResult& result, const Case& subject, const RunSpec& spec) {
  std::set<std::string> expected;
  Strings reasons;
  Strings unsaid;
  for (const KnownFailure& known : subject.file->expect) {
    if (!known.when.holds({subject.config, &spec.context, &subject.file->keys})) continue;
    if (fails_as_said(result.verdict, known)) {
      expected.insert(known.checks.begin(), known.checks.end());
    } else {
      unsaid.push_back(known.says);
    }
    reasons.push_back(known.reason);
  }
  if (reasons.empty()) return;
  const auto is_unexpected = [&](const CheckResult& check) {
    return check.status == Status::kFail && !expected.contains(check.check);
  };
  const auto fails_itself = [&](const CheckResult& check) {
    const bool compares = traits_of(check.check).compares_runs();
    return check.status == Status::kFail && !(compares && !result.verdict.blocked_by.empty());
  };
  const std::vector<CheckResult>& checks = result.verdict.checks;
  if (result.outcome == Outcome::kPass) {
    result.outcome = Outcome::kXpass;
  } else if (std::none_of(checks.begin(), checks.end(), is_unexpected) &&
             std::any_of(checks.begin(), checks.end(), fails_itself)) {
    result.outcome = Outcome::kXfail;
  } else {
    for (const std::string& text : unsaid) {
      result.verdict.notes.push_back(
          fmt::format("`expect` knows only a failure that says \"{}\"", text));
    }
    return;
  }
  result.reason = join(reasons, "; ");
}

}  // namespace

EntryWriter::EntryWriter(const RunOptions& options, const Host& host, Variables labels)
    : host_(host), labels_(std::move(labels)), flags_(reproduction_flags(options, host)) {}

CaseResult EntryWriter::entry(const Case& subject, const std::string& device,
                              const std::string& transport) {
  const CaseFile& file = *subject.file;
  std::string target = display_path(file.path);
  if (!subject.settings.empty()) {
    const auto [folder, is_new] = folders_.try_emplace(&file);
    if (is_new) {
      folder->second = target_for(subject, host_.environment.home);
      folder->second.resize(folder->second.size() - subject.id.size());
    }
    target = folder->second + subject.id;
  }
  Strings command{host_.environment.command(), "run", target};
  command.insert(command.end(), flags_.begin(), flags_.end());

  CaseResult result{.id = subject.id,
                    .file = display_path(file.path),
                    .line = subject.where.line,
                    .tier = file.tiers.front(),
                    .trainer = file.trainer.name,
                    .config = subject.config,
                    .ranks = subject.ranks,
                    .device = device,
                    .transport = transport,
                    .labels = labels_,
                    .reproduce = shell_line(command)};
  for (const auto& setting : subject.settings) result.axes.push_back(setting.first);
  return result;
}

FileResult describe_file(const CaseFile& file) {
  return {!file.compares, file.compares ? varied_keys(file) : Variables()};
}

void describe_comparisons(const PlannedCase& planned, CaseResult& result) {
  const ComparedKeys& keys = planned.keys;
  if (keys.baseline) result.compared_keys[check_against(Reference::kBaseline)] = *keys.baseline;
  if (keys.twin) result.compared_keys[check_against(Reference::kTwin)] = *keys.twin;
  result.keys_left_out = keys.left_out;
  // A case that cannot run here has no device, on which a rule's `when` may depend.
  result.has_baseline_or_twin =
      planned.unsupported.empty() ? keys.baseline || keys.twin : may_be_compared(planned.subject);
}

void settle(CaseResult& result, const Case& subject, const FinishedRun& finished, Verdict verdict,
            const Path& out) {
  describe_run(result, finished, out);
  result.verdict = std::move(verdict);
  Strings pins;
  for (const InstalledPackage& package : finished.spec.packages) {
    pins.push_back(package.name + " " + package.version);
  }
  if (!pins.empty()) result.verdict.notes.push_back("fp8check installed " + join(pins, ", "));
  result.reason = result.verdict.unsupported;
  if (!result.reason.empty()) {
    result.outcome = Outcome::kUnsupported;
    return;
  }
  result.outcome = result.verdict.passed() ? Outcome::kPass : Outcome::kFail;
  apply_expect(result, subject, finished.spec);
}

void validate_expect(const CaseFile& file) {
  const Strings known = check_names();
  for (const KnownFailure& failure : file.expect) {
    for (const std::string& name : failure.checks) {
      if (is_in(name, known)) continue;
      throw InputError(failure.where, fmt::format("there is no check `{}`", name),
                       suggest(name, known));
    }
  }
}

}  // namespace fp8check
