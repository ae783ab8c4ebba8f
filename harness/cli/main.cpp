#include <csignal>
#include <iostream>

#include "harness/base/secrets.h"
#include "harness/cli/commands.h"
#include "harness/launch/setup.h"

namespace fp8check {
namespace {

int run_scrubbed(const Strings& arguments) {
  const Invocation invocation{arguments, Environment::of_this_process(), std::cout, std::cerr};
  Secrets secrets(invocation.environment);
  secrets.learn_command(arguments);
  const ScrubbedStream out(std::cout, secrets);
  const ScrubbedStream err(std::cerr, secrets);
  return run_command_line(invocation);
}

}  // namespace
}  // namespace fp8check

int main(int argc, char** argv) {
  // A limit on file size is then an error of the write, like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    try {
      return fp8check::run_scrubbed({argv + 1, argv + argc});
    } catch (const fp8check::SetupNeeded& needed) {
      std::cout.flush();
      fp8check::restart_after_setup(needed, argv);
    }
  } catch (const std::exception& error) {
    std::cerr << "internal error: " << error.what() << "\n";
    return fp8check::kExitInternalError;
  }
}
