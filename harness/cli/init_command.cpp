#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/json.h"
#include "harness/cli/commands.h"
#include "harness/init/starter.h"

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
  return dump_json(literal_template(word));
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

// The parser takes the command's first word for the folder where none is named.
Strings command_in(const Strings& arguments, size_t parsed_words, std::string& folder) {
  const auto mark = std::ranges::find(arguments, "--");
  Strings command = mark == arguments.end() ? Strings() : Strings(mark + 1, arguments.end());
  if (parsed_words > 0 && command.empty())
    throw InputError({}, "`init` takes one folder", "put `--` in front of a training command");
  if (parsed_words < command.size()) folder = ".";
  return command;
}

}  // namespace

Action define_init(CLI::App& app) {
  const auto folder = std::make_shared<std::string>(".");
  const auto words = std::make_shared<Strings>();
  const auto script = std::make_shared<std::string>();
  app.add_option("folder", *folder, "Where to write them; by default the working folder");
  app.add_option("command", *words, "After `--`, the command with which you train");
  app.add_option("--script", *script, "Your training script; without it, a small one is written")
      ->type_name("FILE");
  return [folder, script, words](const Invocation& invocation) {
    const Strings command = command_in(invocation.arguments, words->size(), *folder);
    const Path project = std::filesystem::absolute(*folder).lexically_normal();
    const Path& home = invocation.environment.home;
    std::vector<StarterFile> files;
    std::string remarks;
    if (command.empty()) {
      files = starter_files(home, project, *script);
      if (!script->empty()) remarks = "\nEdit the manifest's `command` to fit your script's flags.";
    } else if (script->empty()) {
      const Starter starter = make_starter({read_launch_line(command), project / "runners", home});
      files = {{project / "runners/my-trainer.yaml", starter.manifest},
               {project / "cases/first.yaml", starter.case_file}};
      remarks = fmt::format("\nThis is {}.\n", starter.stack);
      for (const std::string& note : starter.notes) remarks += "  " + note + "\n";
    } else {
      throw InputError({"--script"}, "the command names the script already", "leave --script out");
    }
    refuse_to_overwrite(files);
    std::string text;
    for (const StarterFile& file : files) {
      write_file(file.path, file.content);
      text += fmt::format("wrote {}\n", display_path(file.path));
    }
    text += fmt::format(
        "{}\nNext: {}\n", remarks,
        shell_line({invocation.environment.command(), "run", display_path(project / "cases")}));
    invocation.out << inert(text);
    return kExitPassed;
  };
}

}  // namespace fp8check
