// What the fork server and the keepers do. They are forks of a threaded process that never exec, so
// nothing here allocates or takes a lock.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace fp8check {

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

enum class Spare { kNone, kKeepers };
// Sends SIGKILL to this process's children, and says whether there were any.
bool kill_children(Spare spare);

// Nanoseconds, on a clock that all processes share.
int64_t monotonic_now();

}  // namespace fp8check
