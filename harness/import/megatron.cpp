#include "harness/import/megatron.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "harness/checks/golden/golden_file.h"
#include "harness/import/megatron_test_case.h"
#include "harness/import/peer_golden.h"
#include "harness/plan/resolve.h"

namespace fp8check {
namespace {

// golden_values_<dev|lts>_dgx_<platform>[_2nd].json; older names leave parts out.
struct TheirGolden {
  Path path;
  std::string environment = "dev";
  std::string platform;
  bool second_run = false;
};

std::vector<TheirGolden> their_goldens(const Path& folder) {
  constexpr std::string_view kPrefix = "golden_values";
  std::vector<TheirGolden> goldens;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string stem = entry.path().stem().string();
    if (!stem.starts_with(kPrefix) || entry.path().extension() != ".json") continue;
    TheirGolden& golden = goldens.emplace_back(TheirGolden{entry.path()});
    for (const std::string& word : split(stem.substr(kPrefix.size()), '_')) {
      if (word == "lts") golden.environment = word;
      if (word == "2nd") golden.second_run = true;
      if (word != "2nd" && platform_of("cuda", word) != "cuda")
        golden.platform = platform_of("cuda", word);
    }
  }
  // Of two for one place, the one that names its platform is kept.
  std::sort(goldens.begin(), goldens.end(), [](const auto& a, const auto& b) {
    return std::tuple(a.environment, a.platform.empty(), a.path) <
           std::tuple(b.environment, b.platform.empty(), b.path);
  });
  return goldens;
}

// Nothing that a user edited or recorded is lost.
void write_unless_changed(const Path& path, const std::string& content, bool force) {
  if (!force && std::filesystem::exists(path) && read_file(path, size_t{1} << 30U) != content) {
    throw InputError({display_path(path)}, display_path(path) + " is there already, and differs",
                     "--force replaces it");
  }
  write_file(path, content);
}

Metrics kept_metrics(const TheirGolden& theirs, const TranslatedTest& translated,
                     Strings& dropped) {
  PeerGolden golden = read_peer_golden(theirs.path);
  Metrics kept;
  for (const std::string& name : translated.metrics) {
    if (is_in(name, golden.misaligned)) {
      dropped.push_back(
          fmt::format("{} of {}: its list skips steps", name, theirs.path.filename().string()));
      continue;
    }
    Readings& readings = golden.metrics[name];
    std::erase_if(readings, [&](const auto& entry) {
      return entry.first < 1 || entry.first > translated.steps ||
             !std::isfinite(entry.second.value);
    });
    if (!readings.empty()) kept[name] = readings;
  }
  if (!kept.contains("loss")) throw InputError({}, "it holds no loss at the test's steps", "");
  return kept;
}

class MegatronImporter {
 public:
  MegatronImporter(const ImportRequest& request, const Environment& environment)
      : request_(request), environment_(environment) {}

  void import_test(const Path& config, ImportedTest& test) const {
    if (request_.small) return import_small_test(config, test);
    const std::vector<TheirGolden> goldens = their_goldens(config.parent_path());
    Strings environments{goldens.empty() ? "dev" : goldens.front().environment};
    if (!goldens.empty() && goldens.back().environment != environments[0])
      environments.emplace_back("lts");
    const TranslatedTest translated =
        translate_megatron_test(config, test.name, request_.gpus, environments);
    const Path path = request_.out / "cases" / "megatron" / (test.name + ".yaml");
    write_unless_changed(path, translated.yaml, request_.force);
    const auto file = load_case_file(path, environment_.home);
    test.case_file = path;
    test.dropped = translated.dropped;
    for (const TheirGolden& theirs : goldens) {
      try {
        import_golden(theirs, file, translated, test);
      } catch (const InputError& error) {
        test.dropped.push_back(
            fmt::format("{}: {}", theirs.path.filename().string(), error.problems()[0].cause));
      }
    }
    if (test.goldens.empty() && file->golden)
      test.dropped.emplace_back("any golden: the case fails until one is recorded");
  }

 private:
  void import_small_test(const Path& config, ImportedTest& test) const {
    const TranslatedTest small = shrink_megatron_test(config, request_.gpus, environment_.home);
    const Path path = request_.out / "cases" / "megatron-small" / (test.name + ".yaml");
    const bool existed = std::filesystem::exists(path);
    write_unless_changed(path, small.yaml, request_.force);
    try {
      make_case(load_case_file(path, environment_.home), {}).require_valid();
    } catch (const InputError&) {
      if (!existed) std::filesystem::remove(path);  // it would keep the others from running
      throw;
    }
    test.case_file = path;
    test.dropped = small.dropped;
  }

  void import_golden(const TheirGolden& theirs, const std::shared_ptr<const CaseFile>& file,
                     const TranslatedTest& translated, ImportedTest& test) const {
    if (theirs.second_run)
      throw InputError({}, "a resumed run is compared with the first run instead", "");
    const Metrics metrics = kept_metrics(theirs, translated, test.dropped);
    std::string platform = theirs.platform;
    if (platform.empty()) platform = test.name.find("h100") != std::string::npos ? "h100" : "a100";
    const std::string place = fmt::format("{} on {}", theirs.environment, platform);
    if (is_in(place, test.goldens)) {
      throw InputError({}, "another file is for " + place, "");
    }
    if (theirs.platform.empty()) {
      test.dropped.push_back(fmt::format("the platform of {}: {} is assumed",
                                         theirs.path.filename().string(), platform));
    }
    const Case subject = make_case(file, {{"environment", theirs.environment}});
    subject.require_valid();
    Golden golden =
        Golden::for_spec(resolve_run(subject, {.context = Config::object()}, environment_));
    golden.run.metrics = metrics;
    golden.provenance = {{"imported_from", theirs.path.filename().string()}};
    golden.used_by["cases/megatron/" + file->path.filename().string()] = "";
    write_unless_changed(golden_place(file->golden_folder(), golden.path(platform)),
                         golden_text(golden), request_.force);
    test.goldens.push_back(place);
  }

  const ImportRequest& request_;
  const Environment& environment_;
};

// The folders from `root` down, as one word that an id can hold.
std::string test_name(const Path& folder, const Path& root) {
  std::string name =
      folder == root ? root.filename().string() : folder.lexically_relative(root).string();
  std::replace_if(
      name.begin(), name.end(),
      [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '.'; }, '-');
  return name.find_first_of("._") == 0 ? "test" + name : name;
}

}  // namespace

std::vector<ImportedTest> import_megatron(const ImportRequest& request,
                                          const Environment& environment) {
  std::error_code missing;
  Path root = std::filesystem::canonical(request.tests, missing);
  if (root.filename() == "model_config.yaml") root = root.parent_path();
  std::set<Path> configs;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root, missing)) {
    if (entry.path().filename() == "model_config.yaml") configs.insert(entry.path());
  }
  if (configs.empty()) {
    throw InputError({display_path(request.tests)},
                     "there is no model_config.yaml in or below this folder",
                     "give Megatron-LM's tests/functional_tests/test_cases, or a folder below it");
  }
  std::vector<ImportedTest> tests;
  for (const Path& config : configs) {
    ImportedTest& test = tests.emplace_back(ImportedTest{test_name(config.parent_path(), root)});
    try {
      MegatronImporter(request, environment).import_test(config, test);
    } catch (const InputError& error) {
      test.refusal = error.what();
    }
  }
  return tests;
}

std::string describe_import(const std::vector<ImportedTest>& tests) {
  std::string text;
  int64_t cases = 0;
  int64_t goldens = 0;
  for (const ImportedTest& test : tests) {
    if (test.case_file.empty()) {
      text += fmt::format("left out  {}\n    {}\n", test.name,
                          join(split(test.refusal, '\n'), "\n    "));
      continue;
    }
    ++cases;
    goldens += std::ssize(test.goldens);
    text += fmt::format("imported  {}\n", display_path(test.case_file));
    if (!test.goldens.empty()) text += fmt::format("    goldens: {}\n", join(test.goldens, ", "));
    for (const std::string& item : test.dropped)
      text += fmt::format("    not carried over: {}\n", item);
  }
  return printable(text + fmt::format("\nimported {} of {}, with {}\n", cases,
                                      counted(std::ssize(tests), "test"),
                                      counted(goldens, "golden")));
}

}  // namespace fp8check
