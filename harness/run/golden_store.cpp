#include "harness/run/golden_store.h"

#include <algorithm>

#include "harness/checks/golden/golden_update.h"
#include "harness/plan/resolve.h"

namespace fp8check {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestGolden = size_t{256} << 20U;

// In `exact`, all layouts share their baseline's golden.
std::string golden_owner(const CaseResult& result) {
  const bool shared =
      result.config.value("numerics", Json()) == "exact" && !result.baseline.empty();
  return shared ? result.baseline : result.id;
}

bool failed_beside_golden(const CaseResult& result) {
  const std::vector<CheckResult>& checks = result.verdict.checks;
  return result.outcome == Outcome::kFail &&
         std::any_of(checks.begin(), checks.end(), [](const CheckResult& check) {
           return check.status == Status::kFail && check.check != "golden";
         });
}

// An artifact may come from anywhere, so its paths are held inside both folders.
Path candidate_in(const Path& artifact, const CaseResult& result) {
  const Path relative = Path(result.golden).lexically_normal();
  Path path = artifact / "candidates" / relative;
  if (relative.is_absolute() || *relative.begin() == ".." || relative.extension() != ".json" ||
      !is_golden_file(path)) {
    throw InputError(
        {display_path(artifact)},
        "the golden `" + result.golden + "` of " + result.id + " is not in candidates/",
        "use the whole artifact of the run, as it was uploaded");
  }
  return path;
}

void store_one(const Path& candidate, const Path& stored, bool replace, StoreCounts& counts,
               std::ostream& out) {
  const bool exists = fs::exists(stored);
  const Strings drift = exists ? describe_golden_change(stored, candidate) : Strings();
  if (exists && drift.empty()) return;
  const bool writes = !exists || replace;
  if (writes) write_file(stored, read_file(candidate, kLargestGolden));
  ++(!exists ? counts.added : replace ? counts.replaced : counts.withheld);
  out << (!exists   ? "recorded  "
          : replace ? "replaced  "
                    : "kept      ")
      << inert(display_path(stored))
      << (writes ? "\n" : ", which differs: `fp8check golden accept` replaces it\n");
  for (const std::string& line : drift) out << "    " << inert(line) << "\n";
}

void add_goldens_of(const Case& subject, const Path& folder, const Environment& environment,
                    std::set<Path>& needed) {
  const Manifest& manifest = subject.file->trainer;
  const Machine anywhere{.remote = true};
  for (const Transport& transport : manifest.transports) {
    for (const std::string& device : transport.devices) {
      const DeviceChoice device_choice = place(subject, {device, transport.name}, anywhere);
      RunSpec spec = resolve_run(subject, device_choice, environment);
      RunSpec baseline = resolve_run(reset_case(subject, manifest.baseline, device_choice),
                                     device_choice, environment);
      spec.golden_folder = baseline.golden_folder = folder;
      for (const Path& path : goldens_of(spec, baseline)) needed.insert(fs::weakly_canonical(path));
    }
  }
}

// `--set numerics=...` is how one file serves both, and their goldens may come from other machines.
void add_goldens_in_other_numerics(const Case& subject, const Path& folder,
                                   const Environment& environment, std::set<Path>& needed) {
  const bool exact = subject.config.value("numerics", Json()) == "exact";
  try {
    const Case other = subject.with({{"numerics", exact ? "native" : "exact"}});
    if (!other.invalid) add_goldens_of(other, folder, environment, needed);
  } catch (const InputError&) {
    return;  // the manifest cannot run it, so it has no golden
  }
}

}  // namespace

StoreCounts store_candidates(const Results& results, const Path& artifact,
                             const std::vector<std::shared_ptr<const CaseFile>>& files,
                             const std::optional<Path>& golden_folder, bool replace,
                             std::ostream& out) {
  // Where a layout and its baseline disagree, either may be the wrong one.
  std::map<std::string, std::string> doubted;
  for (const CaseResult& result : results.cases) {
    if (failed_beside_golden(result)) doubted.emplace(golden_owner(result), result.id);
  }
  StoreCounts counts;
  std::set<Path> seen;
  for (const CaseResult& result : results.cases) {
    const auto file = std::find_if(files.begin(), files.end(), [&](const auto& known) {
      return known->stem == Path(result.file).stem();
    });
    if (result.golden.empty() || file == files.end()) continue;
    const Path candidate = candidate_in(artifact, result);
    const Path stored = golden_folder.value_or((*file)->golden_folder()) / result.golden;
    if (!seen.insert(stored).second) continue;
    if (const auto doubt = doubted.find(golden_owner(result)); doubt != doubted.end()) {
      ++counts.withheld;
      out << inert("withheld  " + display_path(stored) + ": " + doubt->second) << " failed\n";
    } else {
      store_one(candidate, stored, replace, counts, out);
    }
  }
  return counts;
}

std::vector<Path> orphaned_goldens(const std::vector<Case>& cases,
                                   const std::optional<Path>& golden_folder,
                                   const Environment& environment) {
  std::set<Path> folders;
  std::set<Path> needed;
  std::set<std::string> seen;
  for (const Case& subject : cases) {
    if (!seen.insert(subject.id).second) continue;
    const Path folder = golden_folder.value_or(subject.file->golden_folder());
    folders.insert(folder);
    if (!subject.file->golden) continue;
    add_goldens_of(subject, folder, environment, needed);
    add_goldens_in_other_numerics(subject, folder, environment, needed);
  }
  std::set<Path> orphans;
  for (const Path& folder : folders) {
    if (!fs::is_directory(folder)) continue;
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file() && !needed.contains(fs::weakly_canonical(entry.path())) &&
          is_golden_file(entry.path())) {
        orphans.insert(entry.path());
      }
    }
  }
  return {orphans.begin(), orphans.end()};
}

}  // namespace fp8check
