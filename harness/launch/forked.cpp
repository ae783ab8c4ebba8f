#include "harness/launch/forked.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <ctime>
#include <string_view>

namespace fp8check {
namespace {

pid_t leading_number(std::string_view text) {
  pid_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// From /proc/PID/stat: "PID (name) S PARENT ...", where the name may hold anything.
bool is_child_to_kill(int proc, const char* pid, Spare spare) {
  const int folder = openat(proc, pid, O_RDONLY | O_DIRECTORY);
  const int file = openat(folder, "stat", O_RDONLY);
  std::array<char, 256> buffer{};
  const ssize_t length = read(file, buffer.data(), buffer.size());
  close(file);
  close(folder);

  const std::string_view text(buffer.data(), length > 0 ? length : 0);
  const size_t name_end = text.rfind(')');
  if (name_end == std::string_view::npos || name_end + 4 >= text.size()) return false;
  const size_t name_start = text.find('(') + 1;
  const std::string_view name = text.substr(name_start, name_end - name_start);
  // A new keeper has the fork server's name until it takes its own.
  const bool is_keeper = name == kKeeperName || name == kForkServerName;
  return leading_number(text.substr(name_end + 4)) == getpid() &&
         !(spare == Spare::kKeepers && is_keeper);
}

}  // namespace

void detach_as(const char* name) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  signal(SIGCHLD, SIG_DFL);
  setpgid(0, 0);
  prctl(PR_SET_NAME, name);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void close_descriptors_from(int first) {
  if (syscall(SYS_close_range, first, ~0U, 0) == 0) return;  // from Linux 5.9
  constexpr int kMostDescriptors = 1 << 14;
  for (int fd = first; fd < kMostDescriptors; ++fd) close(fd);
}

pid_t fork_without_handlers() {
  return static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

int open_child_events() {
  sigset_t children;
  sigemptyset(&children);
  sigaddset(&children, SIGCHLD);
  return signalfd(-1, &children, SFD_NONBLOCK);
}

void take_child_events(int events) {
  for (signalfd_siginfo notice{}; read(events, &notice, sizeof notice) > 0;) {
  }
}

// A child that we have not reaped keeps its id, so this can hit no one else's process.
bool kill_children(Spare spare) {
  bool found = false;
  const int proc = open("/proc", O_RDONLY | O_DIRECTORY);
  alignas(dirent64) std::array<char, 8192> buffer{};
  for (ssize_t length = 0; (length = getdents64(proc, buffer.data(), buffer.size())) > 0;) {
    for (ssize_t at = 0; at < length;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + at);
      const pid_t pid = leading_number(entry->d_name);
      if (pid > 0 && is_child_to_kill(proc, entry->d_name, spare)) {
        kill(pid, SIGKILL);
        found = true;
      }
      at += entry->d_reclen;
    }
  }
  close(proc);
  return found;
}

int64_t monotonic_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace fp8check
