// The commands. A new one is a file with a function like those below, and a row in commands.cpp.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <ostream>

#include "harness/base/environment.h"
#include "harness/base/exit_code.h"
#include "harness/base/text.h"

namespace fp8check {

struct Invocation {
  Strings arguments;  // without the program's name
  Environment environment;
  std::ostream& out;
  std::ostream& err;
};

// Runs a command once its flags are parsed.
using Action = std::function<ExitCode(const Invocation&)>;

// Each declares its flags on `app`, the command's own.
Action define_init(CLI::App& app);
Action define_run(CLI::App& app);
Action define_list(CLI::App& app);
Action define_golden(CLI::App& app);
Action define_compare(CLI::App& app);
Action define_import(CLI::App& app);
Action define_report(CLI::App& app);
Action define_shrink(CLI::App& app);
Action define_explore(CLI::App& app);
Action define_repro(CLI::App& app);
Action define_doctor(CLI::App& app);

// Parses the command line, runs the command, and turns errors into messages and exit codes.
ExitCode run_command_line(const Invocation& invocation);

}  // namespace fp8check
