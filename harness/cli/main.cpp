#include <csignal>
#include <iostream>

#include "harness/cli/commands.h"
#include "harness/launch/nursery.h"

int main(int argc, char** argv) {
  std::signal(SIGXFSZ,
              SIG_IGN);  // a file size limit is then an error of the write, like a full disk
  try {
    fp8check::open_nursery();
    return fp8check::run_command_line({fp8check::Strings(argv + 1, argv + argc),
                                       fp8check::Environment::of_this_process(), std::cout,
                                       std::cerr});
  } catch (const std::exception& error) {
    std::cerr << "internal error: " << error.what() << "\n";
    return fp8check::kExitInternalError;
  }
}
