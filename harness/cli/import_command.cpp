#include <algorithm>

#include "harness/cli/commands.h"
#include "harness/import/megatron.h"

namespace fp8check {

Action define_import(CLI::App& app) {
  const auto request = std::make_shared<ImportRequest>();
  app.require_subcommand(1);
  CLI::App& megatron =
      *app.add_subcommand("megatron", "Megatron-LM's functional tests, with their goldens");
  megatron
      .add_option_function<std::string>(
          "DIR", [request](const std::string& path) { request->tests = path; },
          "A test's folder, or a folder above")
      ->required();
  megatron.add_option_function<std::string>(
      "--out", [request](const std::string& path) { request->out = path; },
      "Where cases/megatron/ and golden/ go; by default here");
  megatron
      .add_option("--gpus", request->gpus,
                  "How many GPUs a test has where it does not say; 8 by default")
      ->check(CLI::PositiveNumber);
  megatron.add_flag("--small", request->small,
                    "Shrink each to a tiny model on mock data, which needs no GPU");
  megatron.add_flag("--force", request->force, "Replace case files and goldens that differ");
  return [request](const Invocation& invocation) {
    const std::vector<ImportedTest> tests = import_megatron(*request, invocation.environment);
    invocation.out << inert(describe_import(tests));
    const auto imported = [](const ImportedTest& test) { return !test.case_file.empty(); };
    return std::any_of(tests.begin(), tests.end(), imported) ? kExitPassed : kExitBadInput;
  };
}

}  // namespace fp8check
