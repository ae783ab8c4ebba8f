// A keeper is a small process between the harness and a command. It adopts everything that the
// command starts, even what leaves its process group, and ends all of it when the command ends or
// the harness goes away.
#pragma once

#include <dirent.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace fp8check {

struct KeeperOrders {
  const char* program;
  char* const* arguments;
  char* const* variables;
  const char* cwd;
  int output;   // becomes the command's stdout and stderr
  int channel;  // becomes its descriptor 3, or is -1
  int link;     // a socket to the harness: a byte asks for SIGTERM, and its closing for SIGKILL
};

// Sent over the link, once.
struct KeeperReport {
  int start_error = 0;  // errno, if the command could not be started
  int wait_status = 0;
  int64_t ended_at = 0;  // by monotonic_now()
};

// Keepers and the fork server are forks of a threaded process that never exec, so nothing below
// allocates or takes a lock.

[[noreturn]] void become_keeper(const KeeperOrders& orders);
void send_keeper_report(int link, int start_error, int wait_status = 0);

// Without the harness's name in them, so that a kill by that name leaves them to clear up.
inline constexpr const char* kForkServerName = "fp8-fork-server";
inline constexpr const char* kKeeperName = "fp8-keeper";

// Blocks every signal, leaves the reach of Ctrl-C and of a SIGKILL to the harness's group, and
// adopts whatever its descendants leave behind.
void detach_as(const char* name);
void close_descriptors_from(int first);
// Another thread may have held the locks of the fork handlers at an earlier fork.
pid_t fork_without_handlers();

// A descriptor that is readable from a child's end until `take_child_events`.
int open_child_events();
void take_child_events(int events);

// Calls `visit` with each name in an open folder.
template <typename Visit>
void for_each_entry(int folder, const Visit& visit) {
  alignas(dirent64) std::array<char, 2048> buffer{};
  for (ssize_t length = 0; (length = getdents64(folder, buffer.data(), buffer.size())) > 0;) {
    for (ssize_t at = 0; at < length;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + at);
      const std::string_view name(entry->d_name);
      if (name != "." && name != "..") visit(entry->d_name);
      at += entry->d_reclen;
    }
  }
}

enum class Spare { kNone, kKeepers };
// Sends SIGKILL to this process's children, and says whether there were any.
bool kill_children(Spare spare);

// Nanoseconds, on a clock that all processes share.
int64_t monotonic_now();

}  // namespace fp8check
