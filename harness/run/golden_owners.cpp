#include "harness/run/golden_owners.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/secrets.h"
#include "harness/checks/golden/golden_file.h"
#include "harness/plan/command.h"
#include "harness/plan/resolve.h"
#include "harness/plan/selection.h"

namespace fp8check {
namespace {

constexpr const char* kManifestNote = "manifest.txt";

bool is_own_folder(const CaseFile& file, const Path& folder) {
  return std::filesystem::weakly_canonical(file.golden_folder()) ==
         std::filesystem::weakly_canonical(folder);
}

// Stored paths start beside the file's own golden folder. In any other they start at the file's
// repository, so that all checkouts agree.
Path root_for(const CaseFile& file, const Path& folder) {
  if (!is_own_folder(file, folder)) {
    for (Path root = file.path; root.has_relative_path(); root = root.parent_path()) {
      if (std::filesystem::exists(root / ".git")) return root;
    }
  }
  return std::filesystem::weakly_canonical(folder).parent_path();
}

// A slash in front marks the second kind.
std::string stored_path(const Path& path, const CaseFile& file, const Path& folder) {
  return (is_own_folder(file, folder) ? "" : "/") +
         std::filesystem::relative(path, root_for(file, folder)).string();
}

std::set<std::shared_ptr<const CaseFile>> files_with_goldens(const std::vector<Case>& cases) {
  std::set<std::shared_ptr<const CaseFile>> files;
  for (const Case& subject : cases) {
    if (subject.file->golden) files.insert(subject.file);
  }
  return files;
}

[[noreturn]] void refuse_shared_name(const Manifest& manifest, const Path& other) {
  throw InputError(manifest.where,
                   fmt::format("this trainer would share its goldens with {}: both are called `{}`",
                               display_path(other), manifest.name),
                   "give one of them another `name`, and record its goldens");
}

}  // namespace

Case case_with_id(const Path& file, const std::string& id, const Path& home) {
  const std::string target = id == file.stem() ? file.string() : target_in_folder(file, id);
  return select_cases({.targets = {target}}, {}, home).cases.at(0);
}

GoldenOwners::GoldenOwners(std::optional<Path> folder, const Environment& environment)
    : folder_(std::move(folder)), environment_(with_hidden_values(environment)) {}

bool GoldenOwners::is_named_by_file(const Manifest& manifest) const {
  std::error_code absent;
  return manifest.name == manifest.path.stem() &&
         !std::filesystem::equivalent(manifest.folder(), environment_.home / "runners", absent);
}

void GoldenOwners::require_one_manifest_each(const std::vector<Case>& cases) const {
  std::map<Path, Path> manifests;  // by subfolder
  for (const auto& file : files_with_goldens(cases)) {
    const Manifest& manifest = file->trainer;
    if (manifest.name != manifest.path.stem()) continue;  // a stated name is shared on purpose
    const Path folder = folder_of(*file);
    const Path own = std::filesystem::weakly_canonical(folder) / golden_subfolder(manifest.name);
    const Path& first = manifests.try_emplace(own, manifest.path).first->second;
    if (first != manifest.path) refuse_shared_name(manifest, first);
    if (!is_named_by_file(manifest) || !std::filesystem::exists(own / kManifestNote)) continue;
    // One that is gone has only been moved.
    const Path noted =
        root_for(*file, folder) / Path(trim(read_text(own / kManifestNote, 4096))).relative_path();
    if (std::filesystem::exists(noted) && !std::filesystem::equivalent(noted, manifest.path)) {
      refuse_shared_name(manifest, noted);
    }
  }
}

std::set<Path> GoldenOwners::stored_for(const Case& subject) const {
  const Manifest& manifest = subject.file->trainer;
  std::set<Path> paths;
  if (!subject.file->golden) return paths;
  for (const Transport& transport : manifest.transports) {
    for (const std::string& device : transport.devices) {
      const DeviceChoice choice = place(subject, {device, transport.name}, {.remote = true});
      RunSpec spec = resolve_run(subject, choice, environment_);
      spec.golden_folder = std::filesystem::weakly_canonical(folder_of(*subject.file));
      const Case baseline = reset_case(subject, manifest.baseline, choice);
      for (const Path& path : goldens_of(spec, resolve_run(baseline, choice, environment_))) {
        paths.insert(path);
      }
    }
  }
  return paths;
}

std::set<Path> GoldenOwners::stored_for_file(const std::shared_ptr<const CaseFile>& file) const {
  std::set<Path> paths;
  for (const Case& subject : select_cases({.targets = {file->path}}, {}, environment_.home).cases) {
    paths.merge(stored_for(subject));
  }
  return paths;
}

int GoldenOwners::enter(const std::vector<Case>& cases, bool upgrade) const {
  std::map<Path, std::set<Path>> as_written;  // by case file
  std::map<Path, std::map<std::string, std::string>> users;
  for (const Case& subject : cases) {
    const CaseFile& file = *subject.file;
    const std::set<Path> paths = stored_for(subject);
    if (paths.empty()) continue;
    const Path folder = folder_of(file);
    if (!as_written.contains(file.path)) {
      as_written[file.path] = stored_for_file(subject.file);
      if (is_named_by_file(file.trainer)) {
        write_file(paths.begin()->parent_path() / kManifestNote,
                   stored_path(file.trainer.path, file, folder) + "\n");
      }
    }
    for (const Path& path : paths) {
      users[path].try_emplace(
          stored_path(file.path, file, folder),
          as_written[file.path].contains(path) ? "" : without_own_secrets(subject.id));
    }
  }
  int changed = 0;
  for (auto& [path, found] : users) {
    if (!is_golden_file(path)) continue;  // the run has said what is wrong with it
    Golden golden = read_golden(path);
    const auto before = golden.used_by;
    found.merge(golden.used_by);
    golden.used_by = found;
    const bool is_old = golden.version < kGoldenVersion;
    if (is_old ? !upgrade : golden.used_by == before) continue;
    const std::string platform = path.stem().extension().string().substr(golden.exact ? 0 : 1);
    const Path renamed = is_old ? path.parent_path() / golden.path(platform).filename() : path;
    write_file(renamed, golden_text(golden));
    if (renamed != path) std::filesystem::remove(path);
    ++changed;
  }
  return changed;
}

GoldenOwners::Unused GoldenOwners::unused(const std::vector<Case>& cases) const {
  std::set<Path> needed;
  std::map<Path, std::map<std::string, const CaseFile*>> folders;  // with their files, as stored
  for (const Case& subject : cases) {
    const Path folder = std::filesystem::weakly_canonical(folder_of(*subject.file));
    folders[folder].emplace(stored_path(subject.file->path, *subject.file, folder),
                            subject.file.get());
    needed.merge(stored_for(subject));
  }
  Unused unused;
  for (const auto& entry : folders) {
    const Path& folder = entry.first;
    const auto& files = entry.second;
    const auto has_let_go = [&](const Path& path, const Golden& golden, const std::string& name,
                                const std::string& id) {
      const auto known = files.find(name);
      if (known == files.end()) {
        return id.empty() && name[0] != '/' &&
               !std::filesystem::exists(folder.parent_path() / name);
      }
      if (name[0] == '/' && known->second->trainer.name != golden.trainer) return false;
      try {
        return id.empty() ||
               !stored_for(case_with_id(known->second->path, id, environment_.home)).contains(path);
      } catch (const InputError&) {
        return true;  // the file no longer takes that id
      }
    };
    if (!std::filesystem::is_directory(folder)) continue;
    for (const auto& stored : std::filesystem::recursive_directory_iterator(folder)) {
      const Path& path = stored.path();
      if (needed.contains(path) || !is_golden_file(path)) continue;
      const Golden golden = read_golden(path);
      if (golden.used_by.empty()) {
        const auto is_its = [&](const auto& file) {
          return file.second->trainer.name == golden.trainer;
        };
        if (std::ranges::any_of(files, is_its)) unused.unknown.push_back(path);
      } else if (std::ranges::all_of(golden.used_by, [&](const auto& user) {
                   return has_let_go(path, golden, user.first, user.second);
                 })) {
        unused.orphans.push_back(path);
      }
    }
  }
  std::sort(unused.orphans.begin(), unused.orphans.end());
  std::sort(unused.unknown.begin(), unused.unknown.end());
  return unused;
}

}  // namespace fp8check
