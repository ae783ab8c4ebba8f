#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "base/allocator.h"
#include "base/error.h"
#include "train/run.h"

namespace reference {
namespace {

constexpr const char* kUsage =
    "fp8check's reference trainer. fp8check starts it; to run it yourself, set FP8CHECK_CONFIG\n"
    "to a JSON file and FP8CHECK_OUT to a folder. --defaults prints every key.";

Config read_config(const std::string& path) {
  std::ifstream file(path);
  if (!file) fail("cannot read FP8CHECK_CONFIG, ", path, ": ", system_cause());
  try {
    return parse_config(nlohmann::json::parse(file));
  } catch (const std::exception& error) {
    fail(path, ": ", error.what());
  }
}

// Returns the exit status.
int train(const std::string& config, const std::string& out) {
  try {
    run(read_config(config), out);
    return 0;
  } catch (const std::exception& error) {
    const auto* rank_error = dynamic_cast<const RankError*>(&error);
    const char* own_rank = std::getenv("RANK");
    const std::string rank = rank_error ? std::to_string(rank_error->rank)
                             : own_rank ? own_rank
                                        : "0";
    std::cerr << concat("fp8check-reference: rank ", rank, ": ", message_of(error), "\n");
    return 1;
  }
}

// As a warm worker of the harness: each line on descriptor 3 asks for a run, and gets its status.
int serve() {
  constexpr int kSocket = 3;
  std::string line;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(kSocket, buffer.data(), buffer.size())) > 0;) {
    line.append(buffer.data(), size);
    if (!line.ends_with('\n')) continue;  // the next request comes only after the reply
    const auto request = nlohmann::json::parse(std::exchange(line, {}));
    const nlohmann::json& variables = request.at("variables");
    std::filesystem::current_path(request.at("cwd").get<std::string>());
    const std::string reply =
        concat(train(variables.at("FP8CHECK_CONFIG"), variables.at("FP8CHECK_OUT")), "\n");
    if (write(kSocket, reply.data(), reply.size()) != std::ssize(reply)) return 1;
  }
  return 0;
}

int run_command(const std::string& argument) {
  const char* config = std::getenv("FP8CHECK_CONFIG");
  const char* out = std::getenv("FP8CHECK_OUT");
  if (argument.empty() && config && out) return train(config, out);
  if (argument == "--serve") return serve();
  if (argument == "--defaults") {
    std::cout << describe(Options()).dump(1) << '\n';
    return 0;
  }
  const bool is_asked = argument == "--help";
  (is_asked ? std::cout : std::cerr) << kUsage << '\n';
  return is_asked ? 0 : 2;
}

}  // namespace
}  // namespace reference

int main(int argc, char** argv) {
  reference::tune_host_allocation();
  int status = 1;
  try {
    status = reference::run_command(argc > 1 ? argv[1] : "");
  } catch (const std::exception& error) {
    std::cerr << "fp8check-reference: " << error.what() << '\n';
  }
  std::cout.flush();
  std::_Exit(status);  // LibTorch's static destructors take longer than a small case
}
