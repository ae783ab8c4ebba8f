#include "harness/plan/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "harness/cases/discovery.h"
#include "harness/plan/case_id.h"

namespace fp8check {
namespace {

struct Target {
  Path file;
  std::string id;  // empty for the whole file
  TypedSettings settings;
};

std::vector<Path> files_named_by(const std::string& argument) {
  if (!std::filesystem::is_directory(argument)) return {argument};
  std::vector<Path> files = case_files_under(argument);
  if (files.empty()) {
    throw InputError({argument}, "this folder has no case file",
                     "name a folder with .yaml files, or write one with `fp8check init`");
  }
  return files;
}

std::vector<Target> find_targets(Strings arguments, const Path& home, Problems& problems) {
  if (arguments.empty() && !std::filesystem::is_directory("cases")) {
    throw InputError({}, "no case was named, and there is no `cases` folder here",
                     "name a case file, a folder or an id; `smoke` is shipped");
  }
  if (arguments.empty()) arguments = {"cases"};
  std::error_code too_long;
  std::vector<Target> targets;
  std::vector<Path> given;
  for (const std::string& argument : arguments) {
    if (!std::filesystem::exists(argument, too_long)) continue;
    problems.attempt([&] {
      for (const Path& file : files_named_by(argument)) {
        given.push_back(file);
        targets.push_back({file});
      }
    });
  }
  std::map<std::string, Path> found;
  for (const std::string& argument : arguments) {
    if (std::filesystem::exists(argument, too_long)) continue;
    problems.attempt([&] {
      if (argument.ends_with(".yaml") && argument.find('=') == std::string::npos) {
        throw InputError({argument}, "there is no such file", "check the path");
      }
      ParsedId id = parse_id(argument);
      if (!found.contains(id.stem)) found[id.stem] = find_case_file(id.stem, given, home);
      const bool whole_file = id.settings.empty();
      targets.push_back({found[id.stem], whole_file ? "" : argument, std::move(id.settings)});
    });
  }
  return targets;
}

class Selector {
 public:
  Selector(const Selection& selection, const Path& home) : home_(home) {
    for (const std::string& text : selection.sets) sets_.push_back(parse_assignment(text, "--set"));
    const Key tier{.name = "--tier", .type = Key::Type::kEnum, .values = tier_names()};
    for (const std::string& name : split(join(selection.tiers, ","), ',')) {
      if (!name.empty()) tiers_.insert(value_text(tier.read(scalar_node(name, {"--tier"}))));
    }
  }

  Listing select(const Strings& arguments) {
    Problems problems;
    const std::vector<Target> targets = find_targets(arguments, home_, problems);
    for (const auto& setting : sets_) more_keys_.push_back(setting.first);
    for (const Target& target : targets) {
      for (const auto& setting : target.settings) more_keys_.push_back(setting.first);
    }
    for (const Target& target : targets) problems.attempt([&] { add(target); });
    problems.throw_if_any();
    std::unordered_set<std::string> ids;
    if (targets.size() > 1) {
      std::erase_if(listing_.cases, [&](const Case& next) { return !ids.insert(next.id).second; });
    }
    return std::move(listing_);
  }

 private:
  std::shared_ptr<const CaseFile> load(const Path& path) {
    std::shared_ptr<const CaseFile>& file = files_by_stem_[path.stem().string()];
    if (file == nullptr) file = load_case_file(path, home_, more_keys_);
    if (!std::filesystem::equivalent(file->path, path)) {
      throw InputError(
          {display_path(path)},
          fmt::format("its ids would clash with those of {}", display_path(file->path)),
          "rename one of the two files");
    }
    return file;
  }

  static void append_typed(Settings& settings, const CaseFile& file, const TypedSettings& typed,
                           const std::string& source) {
    Problems problems;
    for (const auto& setting : typed) {
      problems.attempt([&] {
        settings.emplace_back(setting.first,
                              file.read_setting(setting.first, setting.second, {source}));
      });
    }
    problems.throw_if_any();
  }

  void add(const Target& target) {
    const std::shared_ptr<const CaseFile> file = load(target.file);
    const auto is_wanted = [&](const std::string& tier) { return tiers_.contains(tier); };
    if (!tiers_.empty() && std::none_of(file->tiers.begin(), file->tiers.end(), is_wanted)) return;
    Settings settings;
    append_typed(settings, *file, target.settings, target.id);
    append_typed(settings, *file, sets_, "--set");
    if (!target.id.empty()) {
      Case named = make_case(file, settings);
      named.require_valid();
      listing_.cases.push_back(std::move(named));
    } else if (expanded_.insert(file.get()).second) {
      listing_.files.push_back(expand(file, settings, listing_.cases));
    }
  }

  const Path& home_;
  TypedSettings sets_;
  std::set<std::string> tiers_;
  Strings more_keys_;
  std::map<std::string, std::shared_ptr<const CaseFile>> files_by_stem_;
  std::set<const CaseFile*> expanded_;
  Listing listing_;
};

void apply_filter(const Expression& filter, const DeviceRequest& request, const Machine& machine,
                  std::vector<Case>& cases) {
  KeyTable known;
  std::set<const CaseFile*> files;
  for (const Case& subject : cases) {
    if (!files.insert(subject.file.get()).second) continue;
    known.merge(with_placement_names(subject.file->keys, subject.file->trainer));
  }
  known.add_undeclared("trainer");
  known.add_undeclared("file");
  if (!cases.empty()) filter.check(known);
  const std::set<std::string> names = filter.names();
  const bool placed =
      names.contains("device") || names.contains("transport") || names.contains("gpus");
  std::erase_if(cases, [&](const Case& subject) {
    Config context =
        placed ? place(subject, request, machine).context : Config{{"ranks", subject.ranks}};
    context["trainer"] = subject.file->trainer.name;
    context["file"] = subject.file->stem;
    return !filter.holds({subject.config, &context, &subject.file->keys, true});
  });
}

}  // namespace

void apply_filters(const Selection& selection, const Machine& machine, std::vector<Case>& cases) {
  for (const std::string& text : selection.filters) {
    if (trim(text).empty()) continue;
    apply_filter(Expression::parse(text, {"--filter"}), selection.device_choice, machine, cases);
  }
}

Listing select_cases(const Selection& selection, const Machine& machine, const Path& home) {
  Listing listing = Selector(selection, home).select(selection.targets);
  apply_filters(selection, machine, listing.cases);
  return listing;
}

std::string target_for(const Case& subject, const Path& home) {
  const CaseFile& file = *subject.file;
  if (subject.settings.empty()) return display_path(file.path);
  try {
    if (std::filesystem::equivalent(find_case_file(file.stem, {}, home), file.path)) {
      return subject.id;
    }
  } catch (const InputError&) {
    // The bare id finds no file, or several, so the folder goes in front.
  }
  return target_in_folder(file.path, subject.id);
}

std::string target_in_folder(const Path& case_file, const std::string& id) {
  std::string folder = display_path(std::filesystem::absolute(case_file).parent_path());
  replace_all(folder, "%", "%25");
  replace_all(folder, "=", "%3D");
  return folder + "/" + id;
}

}  // namespace fp8check
