#include <fmt/format.h>

#include <regex>

#include "harness/base/error.h"
#include "harness/base/json.h"
#include "harness/cli/commands.h"

namespace fp8check {
namespace {

constexpr size_t kStarterLimit = 1 << 20;

struct StarterFile {
  Path path;
  std::string content;
};

// The script's path from the project's folder, as a quoted word of the manifest's command.
std::string script_word(const Path& script, const Path& folder) {
  if (!std::filesystem::is_regular_file(script)) {
    throw InputError({"--script"}, "there is no file `" + script.string() + "`",
                     "name the script that trains one rank");
  }
  std::string word = std::filesystem::proximate(script, folder).string();
  if (word.starts_with('-')) word.insert(0, "./");
  // A manifest would take `{name}` for a placeholder.
  return dump_json(std::regex_replace(word, std::regex(R"(\{[A-Za-z_(][^{}]*\})"), "{$&}"));
}

std::vector<StarterFile> starter_files(const Path& home, const Path& folder,
                                       const std::string& script) {
  const auto starter = [&](const char* name) {
    return StarterFile{folder / name, read_text(home / "runners/starter" / name, kStarterLimit)};
  };
  std::vector<StarterFile> files = {starter("runners/my-trainer.yaml"),
                                    starter("cases/first.yaml")};
  if (script.empty()) {
    files.push_back(starter("train.py"));
  } else {
    replace_all(files.front().content, R"("train.py")", script_word(script, folder));
  }
  return files;
}

void refuse_to_overwrite(const std::vector<StarterFile>& files) {
  Problems problems;
  for (const StarterFile& file : files) {
    if (!std::filesystem::exists(std::filesystem::symlink_status(file.path))) continue;
    const std::string shown = display_path(file.path);
    problems.add({shown}, "this file exists, so nothing was written",
                 file.path.extension() == ".py"
                     ? "to test that script, add --script " + shell_quote(shown)
                     : "move it away, or name another folder");
  }
  problems.throw_if_any();
}

}  // namespace

Action define_init(CLI::App& app) {
  const auto folder = std::make_shared<std::string>(".");
  const auto script = std::make_shared<std::string>();
  app.add_option("folder", *folder, "Where to write them; by default the working folder");
  app.add_option("--script", *script, "Your training script; without it, a small one is written")
      ->type_name("FILE");
  return [folder, script](const Invocation& invocation) {
    const Path project = std::filesystem::absolute(*folder).lexically_normal();
    const std::vector<StarterFile> files =
        starter_files(invocation.environment.home, project, *script);
    refuse_to_overwrite(files);
    std::string text;
    for (const StarterFile& file : files) {
      write_file(file.path, file.content);
      text += fmt::format("wrote {}\n", display_path(file.path));
    }
    if (!script->empty()) text += "\nEdit the manifest's `command` to fit your script's flags.";
    text += fmt::format("\nNext: {}\n", shell_line({invocation.environment.command(), "run",
                                                    display_path(project / "cases")}));
    invocation.out << inert(text);
    return kExitPassed;
  };
}

}  // namespace fp8check
