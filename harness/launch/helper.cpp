#include "harness/launch/helper.h"

#include <cerrno>
#include <system_error>

#include "harness/launch/process.h"

namespace fp8check {

Captured capture_output(ForkServer& fork_server, const Strings& arguments,
                        const Environment& environment, double timeout_seconds) {
  constexpr size_t kLongestOutput = 16 << 20;
  Process process(fork_server, {arguments, environment.variables, "."});
  Captured captured;
  const int64_t deadline = monotonic_now() + static_cast<int64_t>(timeout_seconds * 1e9);
  while (!process.gone()) {
    if (monotonic_now() > deadline) return {false, arguments.front() + " did not answer in time"};
    std::vector<pollfd> events;
    process.add_events(events);
    poll(events.data(), events.size(), 100);
    process.pump([&](std::string_view text) {
      if (captured.output.size() < kLongestOutput) captured.output += text;
    });
  }
  const KeeperReport report = process.report().value_or(KeeperReport{});
  if (report.start_error == ENOENT) return {false, arguments.front() + " was not found"};
  if (report.start_error != 0) {
    return {false, arguments.front() + ": " + std::generic_category().message(report.start_error)};
  }
  captured.succeeded = report.wait_status == 0;
  return captured;
}

}  // namespace fp8check
