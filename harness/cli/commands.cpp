#include "harness/cli/commands.h"

#include <array>
#include <system_error>

#include "harness/run/origin.h"

namespace fp8check {
namespace {

struct CommandRow {
  const char* name;
  const char* summary;
  Action (*define)(CLI::App&);
};

constexpr std::array kCommands{
    CommandRow{"init", "Write a starter case file and manifest", define_init},
    CommandRow{"run", "Train the selected cases, check them and report", define_run},
    CommandRow{"list", "List the selected cases, and what was left out", define_list},
    CommandRow{"golden", "Record, accept or prune goldens", define_golden},
    CommandRow{"compare", "Compare two records, goldens, logs or TensorBoard folders",
               define_compare},
    CommandRow{"import", "Turn the tests of another project into cases", define_import},
    CommandRow{"report", "Merge shards and environments, and write the reports again",
               define_report},
    CommandRow{"shrink", "Find the smallest configuration that fails the same way", define_shrink},
    CommandRow{"explore", "Try configurations that no case covers, and shrink those that fail",
               define_explore},
    CommandRow{"repro", "Rerun a failure from CI's results here", define_repro},
    CommandRow{"doctor", "Say what this machine can run, and why not the rest", define_doctor},
};

void refuse_unknown_command(const Strings& arguments) {
  Strings names;
  for (const CommandRow& command : kCommands) names.emplace_back(command.name);
  if (arguments.empty() || arguments.front().starts_with('-') || is_in(arguments.front(), names)) {
    return;
  }
  throw InputError({}, "there is no command `" + arguments.front() + "`",
                   suggest(arguments.front(), names));
}

ExitCode dispatch(const Invocation& invocation) {
  refuse_unknown_command(invocation.arguments);
  CLI::App app("Functional tests for parallel FP8 training", "fp8check");
  app.set_version_flag("--version", "fp8check " + std::string(release_version()));
  app.require_subcommand(0, 1);
  std::map<const CLI::App*, Action> actions;
  for (const CommandRow& command : kCommands) {
    CLI::App* own = app.add_subcommand(command.name, command.summary);
    actions[own] = command.define(*own);
  }
  try {
    app.parse(Strings(invocation.arguments.rbegin(), invocation.arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return app.exit(error, invocation.out, invocation.err) == 0 ? kExitPassed : kExitBadInput;
  }
  if (app.get_subcommands().empty()) {
    invocation.err << app.help();
    return kExitBadInput;
  }
  return actions.at(app.get_subcommands().front())(invocation);
}

}  // namespace

ExitCode run_command_line(const Invocation& invocation) {
  try {
    return dispatch(invocation);
  } catch (const InputError& error) {
    invocation.err << "error: " << inert(error.what()) << "\n";
    return kExitBadInput;
  } catch (const std::system_error& error) {
    invocation.err << "error: " << inert(error.what()) << "\n";
  } catch (const std::exception& error) {
    invocation.err << "internal error: " << inert(error.what()) << "\n";
  }
  return kExitInternalError;
}

}  // namespace fp8check
