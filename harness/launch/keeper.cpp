#include "harness/launch/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <ctime>

namespace fp8check {
namespace {

constexpr int kChannelFd = 3;
constexpr int kLinkFd = 4;

// Leaves descriptors 0 to 4, and no others: the fork server's socket must not stay open here.
void arrange_descriptors(const KeeperOrders& orders) {
  constexpr int kClear = 10;
  const int null = fcntl(open("/dev/null", O_RDONLY), F_DUPFD, kClear);
  const int output = fcntl(orders.output, F_DUPFD, kClear);
  const int channel = orders.channel < 0 ? -1 : fcntl(orders.channel, F_DUPFD, kClear);
  const int link = fcntl(orders.link, F_DUPFD, kClear);
  dup2(null, STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  if (channel < 0 || dup2(channel, kChannelFd) < 0) close(kChannelFd);
  dup3(link, kLinkFd, O_CLOEXEC);
  close_descriptors_from(kLinkFd + 1);
}

[[noreturn]] void become_command(const KeeperOrders& orders) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int ignored : {SIGPIPE, SIGXFSZ, SIGINT, SIGTERM}) signal(ignored, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (chdir(orders.cwd) == 0) execve(orders.program, orders.arguments, orders.variables);
  send_keeper_report(kLinkFd, errno);
  _exit(127);
}

// Each death hands us that process's own children, so this ends when no descendant is left.
void sweep() {
  for (pid_t reaped = 0; (reaped = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (reaped > 0) continue;
    kill_children(Spare::kNone);
    const timespec pause{0, 2'000'000};
    nanosleep(&pause, nullptr);
  }
}

// Reaps orphans, but not `command`: while it is a zombie, its group's id cannot be reused.
bool has_ended(pid_t command) {
  for (;;) {
    siginfo_t info{};
    if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return true;
    if (info.si_pid == 0 || info.si_pid == command) return info.si_pid == command;
    waitpid(info.si_pid, nullptr, 0);
  }
}

void watch(pid_t command) {
  std::array<pollfd, 2> events{{{kLinkFd, POLLIN, 0}, {open_child_events(), POLLIN, 0}}};
  while (!has_ended(command)) {
    constexpr int kLongestSleepMs = 1000;
    poll(events.data(), events.size(), kLongestSleepMs);
    take_child_events(events[1].fd);
    if (events[0].revents == 0) continue;
    char request = 0;
    if (read(kLinkFd, &request, 1) <= 0) return;
    kill(-command, SIGTERM);
    kill(-command, SIGCONT);
  }
}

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

void send_keeper_report(int link, int start_error, int wait_status) {
  const KeeperReport report{start_error, wait_status, monotonic_now()};
  send(link, &report, sizeof report, MSG_NOSIGNAL);
}

void become_keeper(const KeeperOrders& orders) {
  detach_as(kKeeperName);
  arrange_descriptors(orders);

  const pid_t command = fork_without_handlers();
  if (command == 0) become_command(orders);
  if (command < 0) {
    send_keeper_report(kLinkFd, errno);
    _exit(0);
  }
  setpgid(command, command);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO, kChannelFd}) close(fd);
  watch(command);
  kill(-command, SIGKILL);
  kill(command, SIGKILL);
  int status = 0;
  waitpid(command, &status, 0);
  send_keeper_report(kLinkFd, 0, status);
  sweep();
  _exit(0);
}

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
  for_each_entry(proc, [&](const char* name) {
    const pid_t pid = leading_number(name);
    if (pid <= 0 || !is_child_to_kill(proc, name, spare)) return;
    kill(pid, SIGKILL);
    found = true;
  });
  close(proc);
  return found;
}

int64_t monotonic_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace fp8check
