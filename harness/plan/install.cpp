#include "harness/plan/install.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "harness/cases/case_file.h"

namespace fp8check {
namespace {

// No address, path or option of pip passes, and both parts can name a folder.
bool is_pin_part(std::string_view text) {
  return !text.empty() && std::isalnum(static_cast<unsigned char>(text[0])) != 0 &&
         std::ranges::all_of(text, [](unsigned char c) {
           return std::isalnum(c) != 0 || is_in(c, std::string_view("._-+!"));
         });
}

InstalledPackage parse_pin(const std::string& pin, const Location& where) {
  const size_t equals = pin.find("==");
  InstalledPackage package;
  if (equals != std::string::npos) {
    package = {std::string(trim(pin.substr(0, equals))), std::string(trim(pin.substr(equals + 2)))};
  }
  if (!is_pin_part(package.name) || !is_pin_part(package.version)) {
    throw InputError(where, fmt::format("`{}` is not one release of a package", pin),
                     "write NAME==VERSION, such as transformer-engine==2.21.0");
  }
  return package;
}

}  // namespace

std::vector<InstalledPackage> Installer::provide(const Case& subject, const Config& context) {
  const Manifest& manifest = subject.file->trainer;
  const TemplateScope scope{{subject.config, &context, &subject.file->keys}, manifest.maps};
  std::vector<InstalledPackage> packages;
  Strings settled;  // the first entry for a name holds
  for (const Words* list : {&manifest.install, &manifest.install_missing}) {
    for (const std::string& pin : list->all(scope)) {
      InstalledPackage package = parse_pin(pin, list->where());
      if (is_in(package.name, settled)) continue;
      settled.push_back(package.name);
      package.replaces = list == &manifest.install;
      const std::string& own = own_version(package.name);
      if (package.replaces ? own == package.version : !own.empty()) continue;
      package.folder = folder_of(package.name + "==" + package.version);
      packages.push_back(std::move(package));
    }
  }
  return packages;
}

const std::string& Installer::own_version(const std::string& name) {
  if (!own_.contains(name)) own_[name] = machine_.packages({name})[name];
  return own_[name];
}

Path Installer::folder_of(const std::string& pin) {
  if (failures_.contains(pin)) throw InstallFailed(failures_[pin]);
  try {
    if (!folders_.contains(pin)) folders_.emplace(pin, machine_.install(pin));
  } catch (const InstallFailed& failure) {
    failures_[pin] = failure.what();
    throw;
  }
  return folders_[pin];
}

std::string python_path(const std::vector<InstalledPackage>& packages, const std::string& rest) {
  Strings folders;
  if (!rest.empty()) folders.push_back(rest);
  for (const InstalledPackage& package : packages) {
    folders.insert(package.replaces ? folders.begin() : folders.end(), package.folder.string());
  }
  return join(folders, ":");
}

}  // namespace fp8check
