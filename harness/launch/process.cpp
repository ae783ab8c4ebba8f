#include "harness/launch/process.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "harness/base/error.h"

namespace fp8check {
namespace {

// (ours, the child's)
std::pair<Descriptor, Descriptor> output_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("create", "a pipe");
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace

std::optional<Path> find_program(const ProcessSpec& spec) {
  const std::string& name = spec.arguments.front();
  const auto path = spec.variables.find("PATH");
  const Strings folders =
      name.find('/') != std::string::npos
          ? Strings{""}
          : split(path != spec.variables.end() ? path->second : "/usr/bin:/bin", ':');
  for (const std::string& folder : folders) {
    Path candidate = std::filesystem::absolute(spec.cwd / folder / name);
    std::error_code unreadable;
    if (access(candidate.c_str(), X_OK) == 0 &&
        !std::filesystem::is_directory(candidate, unreadable)) {
      return candidate;
    }
  }
  return std::nullopt;
}

Process::Process(ForkServer& fork_server, const ProcessSpec& spec, bool with_channel) {
  const auto program = find_program(spec);
  if (!program) {
    report_ = {.start_error = ENOENT, .ended_at = monotonic_now()};
    return;
  }
  Strings variables;
  for (const auto& [name, value] : spec.variables) variables.emplace_back(name + "=").append(value);

  Descriptor their_link, their_output, their_channel;
  std::tie(link_, their_link) = socket_pair(SOCK_STREAM);
  std::tie(output_, their_output) = output_pipe();
  if (with_channel) std::tie(channel_, their_channel) = socket_pair(SOCK_STREAM);
  fork_server.start_keeper({*program, std::filesystem::current_path() / spec.cwd, spec.arguments,
                            std::move(variables), their_output.get(), their_channel.get(),
                            their_link.get()});
}

Process::Process(int worker_channel) {
  Descriptor their_link, their_output;
  std::tie(link_, their_link) = socket_pair(SOCK_STREAM);
  std::tie(output_, their_output) = output_pipe();
  // If the worker is dead, the link closes here, as that of a keeper that was killed.
  send_descriptors(worker_channel, {their_output.get(), their_link.get()});
}

Process::~Process() {
  kill();
  KeeperReport unread;
  while (link_ && TEMP_FAILURE_RETRY(recv(link_.get(), &unread, sizeof unread, 0)) > 0) {
  }
}

void Process::add_events(std::vector<pollfd>& events) const {
  for (const Descriptor* source : {&link_, &output_}) {
    if (*source) events.push_back({source->get(), POLLIN, 0});
  }
}

bool Process::read_output(const OutputSink& sink) {
  std::array<char, 1 << 16> block;
  const ssize_t count = output_ ? read(output_.get(), block.data(), block.size()) : 0;
  if (count > 0) sink({block.data(), static_cast<size_t>(count)});
  if (count == 0) output_.close();
  return count > 0;
}

void Process::drain(const OutputSink& sink) {
  // More than a pipe holds; a writer that floods cannot keep us here.
  constexpr int kMostBlocks = 64;
  for (int i = 0; i < kMostBlocks && read_output(sink); ++i) {
  }
}

void Process::pump(const OutputSink& sink) {
  read_output(sink);
  while (link_) {
    KeeperReport report;
    const ssize_t count = recv(link_.get(), &report, sizeof report, MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count == sizeof report) {
      if (!report_) report_ = report;
      continue;
    }
    // A keeper that was itself killed sends nothing; the kernel then kills its command.
    if (!report_) report_ = {.wait_status = SIGKILL, .ended_at = monotonic_now()};
    drain(sink);
    link_.close();
  }
}

void Process::terminate() const {
  if (link_ && !report_) send(link_.get(), "t", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void Process::kill() const {
  if (link_) shutdown(link_.get(), SHUT_WR);
}

}  // namespace fp8check
