// A golden's file is TRAINER/WORDS-HASH[.PLATFORM].json. Only the hash tells whose it is.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "harness/checks/golden/golden_file.h"

namespace fp8check {
namespace {

constexpr size_t kLongestWords = 28;

// What tells goldens apart best comes first: the recipe, the layout, choices, switches, sizes.
int telling_rank(const std::string& name, const Json& value) {
  if (name == "fp8") return 0;
  if (name.size() == 2 && name[1] == 'p') return 1;
  return value.is_string() ? 2 : value.is_boolean() ? 3 : 4;
}

std::string word_for(const std::string& name, const Json& value) {
  const std::string text = value_text(value);
  std::string word = text == "on"        ? name
                     : text == "off"     ? "no_" + name
                     : value.is_string() ? text
                                         : name + text;
  std::ranges::replace_if(
      word, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return word;
}

std::string words_for(const Config& key) {
  std::vector<std::pair<int, std::string>> ranked;
  for (const auto& [name, value] : key.get_ref<const Json::object_t&>()) {
    if (name != "numerics") ranked.emplace_back(telling_rank(name, value), word_for(name, value));
  }
  std::sort(ranked.begin(), ranked.end());
  std::string words;
  for (const auto& [rank, word] : ranked) {
    if (word.empty() || words.size() + word.size() >= kLongestWords) continue;
    words += (words.empty() ? "" : "-") + word;
  }
  return words.empty() ? "defaults" : words;
}

// "-HASH.h100.json"
std::string ending_of(const Path& path) {
  const std::string name = path.filename();
  return name.substr(std::min(name.rfind('-'), name.size()));
}

}  // namespace

Path golden_subfolder(std::string trainer) {
  std::replace(trainer.begin(), trainer.end(), '/', '-');
  return trainer.empty() || trainer[0] == '.' ? "_" + trainer : trainer;
}

Path Golden::path(const std::string& platform) const {
  Strings settings;
  for (const auto& [name, value] : key.get_ref<const Json::object_t&>()) {
    settings.push_back(name + "=" + value_text(value));
  }
  const std::string hash =
      ending_of(file_name_for(settings.empty() ? "defaults" : join(settings, ",")));
  return golden_subfolder(trainer) /
         fmt::format("{}{}{}.json", words_for(key), hash, exact ? "" : "." + platform);
}

Path golden_place(const Path& folder, const Path& relative) {
  Path wanted = folder / relative;
  if (std::filesystem::exists(wanted)) return wanted;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(wanted.parent_path(), missing)) {
    if (ending_of(entry.path()) == ending_of(wanted)) return entry.path();
  }
  return wanted;
}

std::vector<Path> goldens_of(const RunSpec& spec, const RunSpec& baseline) {
  if (!spec.golden_folder) return {};
  const Path any = *spec.golden_folder / Golden::for_spec(spec.exact ? baseline : spec).path("any");
  const auto hash_of = [](const Path& path) { return split(ending_of(path), '.').front(); };
  std::vector<Path> paths;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(any.parent_path(), missing)) {
    const Path& path = entry.path();
    if (path.extension() == ".json" && path.stem().has_extension() != spec.exact &&
        hash_of(path) == hash_of(any)) {
      paths.push_back(path);
    }
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::string platform_of(const std::string& device, const std::string& hardware) {
  if (device != "cuda") return device;
  std::string spaced = lower(hardware);
  std::replace_if(
      spaced.begin(), spaced.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
  for (const std::string& word : split(spaced, ' ')) {
    if (word.find_first_of("0123456789") != std::string::npos) return word;
  }
  return device;
}

}  // namespace fp8check
