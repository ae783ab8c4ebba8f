#include "harness/plan/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "harness/plan/install.h"
#include "harness/plan/resolve.h"

namespace fp8check {
namespace {

constexpr int kNoiseRuns = 4;
constexpr int kRedraws = 2;

struct Candidate {
  Case subject;
  DeviceChoice device_choice;
  RunSpec spec;
  std::string unsupported;
};

// Equal for specs that start the same processes.
std::string identity_of(const RunSpec& spec) {
  Json identity = {spec.file->trainer.path.string(), spec.device, spec.transport, spec.perturb,
                   spec.config};
  for (const PhaseSpec& phase : spec.phases) identity.push_back(phase.config);
  return dump_json(identity);
}

class Planner {
 public:
  Planner(const std::vector<Case>& cases, const PlanOptions& options, const Machine& machine,
          const Environment& environment)
      : options_(options),
        machine_(machine),
        environment_(environment),
        installer_(machine),
        routes_(environment) {
    const Strings packages = required_packages(cases);
    if (!packages.empty()) installed_ = machine.packages(packages);
  }

  void add(const Case& subject) {
    Candidate own = candidate(subject, options_.device_choice);
    PlannedCase& planned =
        plan_.cases.emplace_back(PlannedCase{subject, own.device_choice, own.unsupported});
    if (!own.unsupported.empty()) return;

    planned.keys = compared_keys(subject, own.device_choice, routes_);
    const Manifest& manifest = subject.file->trainer;
    // Bits may differ between transports, so a twin takes the case's own.
    const DeviceRequest same{own.device_choice.device, own.device_choice.transport};
    const DeviceRequest any{same.device, options_.device_choice.transport};
    const auto baseline = reference_run(own, manifest.baseline, any, "baseline");
    const auto evaluator = evaluating_baseline(own, baseline, any);
    const auto twin = reference_run(own, manifest.twin, same, "twin");
    for (const auto* other : {&baseline, &twin, &evaluator}) {
      if (*other && !(*other)->unsupported.empty()) planned.unsupported = (*other)->unsupported;
    }
    if (!planned.unsupported.empty()) return;

    if (own.spec.reference) plan_repeat_by_core(own.spec, *own.spec.reference);
    planned.own = use(own, true);
    if (baseline) planned.baseline = use(*baseline, false);
    if (twin) planned.twin = use(*twin, false);
    if (evaluator) planned.evaluator = use(*evaluator, false);
    const bool compares = baseline || own.spec.golden_folder || own.spec.phases.size() > 1;
    if (compares && options_.needs_noise_band(own.spec)) {
      planned.noise = noise_runs(baseline.value_or(own));
      if (baseline) {
        plan_.runs[planned.own.run].noisy_baseline = baseline->spec;
        planned.redraws = redraws(own, baseline->spec);
      }
    }
    for (int number = 2; number <= options_.repeat; ++number) {
      planned.repeats.push_back(plan_.runs.size());
      plan_.runs.push_back({subject, own.spec});
      plan_.runs.back().spec.id += fmt::format(" (run {})", number);
    }
  }

  Plan take() { return std::move(plan_); }

 private:
  Candidate candidate(const Case& subject, const DeviceRequest& request) {
    Candidate result{subject, place(subject, request, machine_)};
    result.unsupported = result.device_choice.unsupported;
    if (!result.unsupported.empty()) return result;
    try {
      const auto packages = installer_.provide(subject, result.device_choice.context);
      PackageVersions versions = installed_;
      for (const InstalledPackage& package : packages) versions[package.name] = package.version;
      result.unsupported =
          unmet_requirement(subject, result.device_choice, machine_, versions).value_or("");
      if (!result.unsupported.empty()) return result;
      result.spec = resolve_run(subject, result.device_choice, environment_);
      result.spec.packages = packages;
      if (result.spec.golden_folder && options_.golden_folder) {
        result.spec.golden_folder = options_.golden_folder;
      }
      if (!options_.goldens) result.spec.golden_folder.reset();
      result.unsupported = options_.vet(result.spec);
      if (result.unsupported.empty())
        result.spec.keys_in_config_file =
            routes_.keys_in_config_file(subject, result.device_choice);
    } catch (const MissingVariable& missing) {
      result.unsupported = missing.what();
    } catch (const InstallFailed& failure) {
      result.unsupported = failure.what();
    }
    return result;
  }

  std::optional<Candidate> reference_run(const Candidate& own, const std::vector<ResetRule>& rules,
                                         const DeviceRequest& request, const std::string& role,
                                         const Strings& kept = {}) {
    if (rules.empty() || !options_.compares) return std::nullopt;
    const Case reset = reset_case(own.subject, rules, own.device_choice, kept);
    if (reset.config == own.subject.config) return std::nullopt;
    if (reset.invalid) {
      throw InputError(
          rules.front().where,
          fmt::format("the {} of {} is invalid: {}", role, own.subject.id, reset.invalid->cause),
          fmt::format("make the manifest's `{}` rules reset the keys that depend on "
                      "each other together",
                      role));
    }
    Candidate result = candidate(reset, request);
    if (!result.unsupported.empty()) result.unsupported = "its " + role + ": " + result.unsupported;
    return result;
  }

  // `exact` gives the same bytes on every device, so the core takes the CPU.
  void plan_repeat_by_core(const RunSpec& spec, RepeatByCore& request) {
    Strings keys = request.mapping.obstacles;
    if (!spec.exact) keys.emplace_back("numerics: native");
    if (!keys.empty()) {
      request.obstacle = fmt::format("the core cannot repeat `{}`", join(keys, "`, `"));
      return;
    }
    if (!core_file_) core_file_ = core_case_file(environment_.home);
    const Case subject =
        make_case(core_file_, read_settings(request.mapping.config, core_file_->keys));
    if (subject.invalid) {
      request.obstacle = "the core refuses this config: " + subject.invalid->cause;
      return;
    }
    Candidate core = candidate(subject, {"cpu"});
    request.obstacle = core.unsupported;
    core.spec.id = spec.id + " (reference)";
    if (core.unsupported.empty()) request.core = std::make_shared<RunSpec>(std::move(core.spec));
  }

  // The baseline itself must not evaluate, or it would share what an evaluation does to training.
  std::optional<Candidate> evaluating_baseline(const Candidate& own,
                                               const std::optional<Candidate>& baseline,
                                               const DeviceRequest& request) {
    const Manifest& manifest = own.subject.file->trainer;
    const auto was_reset = [&](const std::string& key) {
      return own.subject.config.value(key, Json()) != baseline->subject.config.value(key, Json());
    };
    if (!baseline || std::ranges::none_of(manifest.evaluation_keys, was_reset)) return std::nullopt;
    return reference_run(own, manifest.baseline, request, "baseline", manifest.evaluation_keys);
  }

  RunUse use(const Candidate& wanted, bool is_case) {
    const auto [known, is_new] =
        run_numbers_.try_emplace(identity_of(wanted.spec), plan_.runs.size());
    if (is_new) plan_.runs.emplace_back();
    PlannedRun& run = plan_.runs[known->second];
    if (is_new || (is_case && !run.is_case)) run = {wanted.subject, wanted.spec, is_case};
    return {known->second, wanted.spec};
  }

  std::vector<size_t> noise_runs(Candidate baseline) {
    std::vector<size_t> runs;
    for (int seed = 1; seed <= kNoiseRuns; ++seed) {
      baseline.spec.perturb = seed;
      baseline.spec.id = fmt::format("{} (noise {})", baseline.subject.id, seed);
      runs.push_back(use(baseline, false).run);
    }
    return runs;
  }

  std::vector<size_t> redraws(const Candidate& own, RunSpec baseline) {
    std::vector<size_t> runs;
    for (baseline.perturb = 1; baseline.perturb <= kRedraws; ++baseline.perturb) {
      runs.push_back(plan_.runs.size());
      plan_.runs.push_back({own.subject, own.spec, false, baseline});
      plan_.runs.back().spec.perturb = baseline.perturb;
      plan_.runs.back().spec.id += fmt::format(" (noise {})", baseline.perturb);
    }
    return runs;
  }

  const PlanOptions& options_;
  const Machine& machine_;
  const Environment& environment_;
  Installer installer_;
  KeyRoutes routes_;
  PackageVersions installed_;
  std::shared_ptr<const CaseFile> core_file_;
  std::unordered_map<std::string, size_t> run_numbers_;
  Plan plan_;
};

void require_known_transport(const std::vector<Case>& cases, const std::string& wanted) {
  std::set<std::string> known;
  for (const Case& subject : cases) {
    if (!subject.file->trainer.declares_transports) return;
    for (const Transport& transport : subject.file->trainer.transports)
      known.insert(transport.name);
  }
  if (wanted.empty() || cases.empty() || known.contains(wanted)) return;
  throw InputError({"--transport " + wanted}, "no trainer of these cases has this transport",
                   suggest(wanted, {known.begin(), known.end()}));
}

}  // namespace

std::vector<size_t> PlannedCase::runs() const {
  if (!unsupported.empty()) return {};
  std::set<size_t> all{own.run};
  all.insert(repeats.begin(), repeats.end());
  if (baseline) all.insert(baseline->run);
  if (twin) all.insert(twin->run);
  if (evaluator) all.insert(evaluator->run);
  return {all.begin(), all.end()};
}

Plan make_plan(const std::vector<Case>& cases, const PlanOptions& options, const Machine& machine,
               const Environment& environment) {
  require_known_transport(cases, options.device_choice.transport);
  Planner planner(cases, options, machine, environment);
  Problems problems;
  std::set<const CaseFile*> refused;  // one case's problems stand for its file's
  for (const Case& subject : cases) {
    if (!refused.insert(subject.file.get()).second) continue;
    problems.attempt([&] {
      planner.add(subject);
      refused.erase(subject.file.get());
    });
  }
  problems.throw_if_any();
  return planner.take();
}

}  // namespace fp8check
