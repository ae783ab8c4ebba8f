#include "harness/run/golden_store.h"

#include <algorithm>

#include "harness/checks/golden/golden_file.h"
#include "harness/checks/golden/golden_update.h"

namespace fp8check {
namespace {

namespace fs = std::filesystem;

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
           return check.status == Status::kFail &&
                  traits_of(check.check).reference != Reference::kGolden;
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
  if (writes) {
    Golden golden = read_golden(candidate);
    if (is_golden_file(stored)) golden.used_by = read_golden(stored).used_by;
    write_file(stored, golden_text(golden));
  }
  ++(!exists ? counts.added : replace ? counts.replaced : counts.withheld);
  out << (!exists   ? "recorded  "
          : replace ? "replaced  "
                    : "kept      ")
      << inert(display_path(stored))
      << (writes ? "\n" : ", which differs: `fp8check golden accept` replaces it\n");
  for (const std::string& line : drift) out << "    " << inert(line) << "\n";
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
    const Path stored =
        golden_place(golden_folder.value_or((*file)->golden_folder()), result.golden);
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

}  // namespace fp8check
