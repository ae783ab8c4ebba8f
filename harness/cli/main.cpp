#include <csignal>
#include <iostream>

#include "harness/base/secrets.h"
#include "harness/cli/commands.h"

int main(int argc, char** argv) {
  // A limit on file size is then an error of the write, like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const fp8check::Invocation invocation{fp8check::Strings(argv + 1, argv + argc),
                                          fp8check::Environment::of_this_process(), std::cout,
                                          std::cerr};
    fp8check::Secrets secrets(invocation.environment);
    secrets.learn_command(invocation.arguments);
    const fp8check::ScrubbedStream out(std::cout, secrets);
    const fp8check::ScrubbedStream err(std::cerr, secrets);
    return fp8check::run_command_line(invocation);
  } catch (const std::exception& error) {
    std::cerr << "internal error: " << error.what() << "\n";
    return fp8check::kExitInternalError;
  }
}
