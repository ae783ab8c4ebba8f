#include "harness/cases/discovery.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace fp8check {
namespace {

namespace fs = std::filesystem;

bool has_yaml_extension(const Path& path) {
  const std::string extension = lower(path.extension().string());
  return extension == ".yaml" || extension == ".yml";
}

// Follows links, and enters each folder once: links may form a cycle, or lead to a sibling.
std::vector<Path> yaml_files_in(const Path& root, bool recursive) {
  std::vector<Path> files;
  if (!fs::is_directory(root)) return files;
  std::set<Path> entered;
  // Real folders come first, so that a file keeps its plain path.
  std::set<std::pair<bool, Path>> waiting{{false, root}};
  while (!waiting.empty()) {
    const auto [is_linked, folder] = waiting.extract(waiting.begin()).value();
    const Path real = fs::canonical(folder);
    const bool holds_root =
        is_linked && *fs::canonical(root).lexically_relative(real).begin() != "..";
    if (holds_root || !entered.insert(real).second) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (entry.path().filename().string().find_first_of("._") == 0) continue;
      std::error_code dangling;
      if (!entry.is_directory(dangling)) {
        if (has_yaml_extension(entry.path())) files.push_back(entry.path());
      } else if (recursive) {
        waiting.emplace(is_linked || entry.is_symlink(), entry.path());
      }
      if (recursive && !entry.path().has_extension() && !entry.exists(dangling)) {
        throw InputError({display_path(entry.path())},
                         "this link leads nowhere, and may hide cases",
                         "restore what it links to, or remove it");
      }
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace

bool is_manifest(const Node& root) {
  const auto has = [&](std::string_view key) { return root.find(key) != nullptr; };
  // A case file that lacks only its `trainer:` line must be refused, not passed over.
  return root.is_map() && (has("command") || has("extends")) && !has("trainer") && !has("tier") &&
         !has("matrix");
}

std::vector<Path> case_files_under(const Path& folder) {
  std::vector<Path> files = yaml_files_in(folder, true);
  std::erase_if(files, [](const Path& path) {
    try {
      return is_manifest(read_yaml(path));
    } catch (const InputError&) {
      return false;  // loading it reports the problem, together with those of the other files
    }
  });
  return files;
}

Path find_manifest(const Node& trainer, const Path& case_file, const Path& home) {
  const std::string& name = trainer.scalar();
  if (has_yaml_extension(name) || name.find('/') != std::string::npos) {
    Path path = case_file.parent_path() / name;
    if (fs::is_regular_file(path)) return path;
    throw InputError(trainer.where, fmt::format("there is no manifest {}", display_path(path)),
                     "give its path relative to this case file");
  }
  std::vector<Path> roots;
  for (Path folder = case_file; folder.has_relative_path();) {
    folder = folder.parent_path();
    roots.push_back(folder);
  }
  roots.push_back(home);
  Strings known;
  for (const Path& root : roots) {
    for (const Path& path : yaml_files_in(root / "runners", false)) {
      const std::string stem = path.stem().string();
      if (stem == name) return path;
      if (!is_in(stem, known)) known.push_back(stem);
    }
  }
  throw InputError(trainer.where, fmt::format("unknown trainer `{}`", name),
                   (known.empty() ? "" : suggest(name, known) + "; or ") +
                       "give the path of a manifest, ending in .yaml");
}

Path find_case_file(const std::string& stem, const std::vector<Path>& given, const Path& home) {
  const Path wanted(stem);
  std::vector<std::vector<Path>> places;
  if (wanted.has_parent_path()) {
    places = {yaml_files_in(wanted.parent_path(), false)};
  } else {
    places = {given, yaml_files_in("cases", true), yaml_files_in(".", false),
              yaml_files_in(home / "cases", true)};
  }
  Strings known;
  for (const std::vector<Path>& files : places) {
    Strings matches;
    for (const Path& path : files) {
      known.push_back(path.stem().string());
      if (path.stem() == wanted.filename()) matches.push_back(path.string());
    }
    if (matches.size() == 1) return matches.front();
    if (matches.size() > 1) {
      throw InputError({stem}, "several case files have this name: " + join(matches, ", "),
                       "put the folder in front of the id");
    }
  }
  const auto close = nearest(wanted.filename().string(), known);
  throw InputError({stem}, "this is no file, folder or case id",
                   close ? fmt::format("did you mean `{}`?", *close)
                         : "give a case file's path, or put its folder in front of the id");
}

}  // namespace fp8check
