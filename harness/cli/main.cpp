#include <csignal>
#include <iostream>

#include "harness/cli/commands.h"

int main(int argc, char** argv) {
  // A limit on file size is then an error of the write, like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return fp8check::run_command_line({fp8check::Strings(argv + 1, argv + argc),
                                       fp8check::Environment::of_this_process(), std::cout,
                                       std::cerr});
  } catch (const std::exception& error) {
    std::cerr << "internal error: " << error.what() << "\n";
    return fp8check::kExitInternalError;
  }
}
