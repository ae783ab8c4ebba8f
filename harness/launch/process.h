// A command under its keeper.
#pragma once

#include <poll.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/environment.h"
#include "harness/base/text.h"
#include "harness/launch/fork_server.h"
#include "harness/launch/keeper.h"

namespace fp8check {

struct ProcessSpec {
  Strings arguments;
  Variables variables;  // all of them
  Path cwd;

  bool operator==(const ProcessSpec&) const = default;
};

using OutputSink = std::function<void(std::string_view)>;

class Process {
 public:
  // `with_channel` gives the command a socket to us as its descriptor 3.
  Process(ForkServer& fork_server, const ProcessSpec& spec, bool with_channel = false);
  // Under a keeper that a forking worker makes, when it is sent the command's output and link.
  explicit Process(int worker_channel);
  // Kills what still runs, and waits until it is gone.
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // Adds what to wait for before the next pump.
  void add_events(std::vector<pollfd>& events) const;
  // Takes what has arrived, without blocking.
  void pump(const OutputSink& sink);
  // Takes all output that has been written so far.
  void drain(const OutputSink& sink);

  void terminate() const;
  void kill() const;

  // Set once the command has ended.
  const std::optional<KeeperReport>& report() const { return report_; }
  // The command and all that it started have ended, and their output has been pumped.
  bool gone() const { return !link_; }
  int channel() const { return channel_.get(); }
  int link() const { return link_.get(); }

 private:
  bool read_output(const OutputSink& sink);

  Descriptor link_;
  Descriptor output_;
  Descriptor channel_;
  std::optional<KeeperReport> report_;
};

// Where `program` is, as execvp would find it for `spec`.
std::optional<Path> find_program(const ProcessSpec& spec);

}  // namespace fp8check
