#include "harness/launch/locks.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <random>

#include "harness/base/error.h"

namespace fp8check {
namespace {

constexpr int kFirstPort = 20000;
constexpr int kPortCount = 1000;

bool is_free_port(int port) {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {INADDR_ANY}};
  return bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

Path lock_folder(const Environment& environment) {
  // Not under $TMPDIR, which CI runners set for each job.
  Path folder = environment.get("FP8CHECK_LOCK_DIR").value_or("/tmp/fp8check-locks");
  if (mkdir(folder.c_str(), 0) == 0) chmod(folder.c_str(), 01777);
  if (!std::filesystem::is_directory(folder)) {
    throw InputError({folder.string()}, "this folder for GPU and port locks cannot be created",
                     "set FP8CHECK_LOCK_DIR to one that all jobs on this machine share");
  }
  return folder;
}

Descriptor try_lock(const Path& file) {
  // Linux refuses O_CREAT on another user's file in a sticky folder, so open it plainly first.
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  Descriptor lock(open(file.c_str(), kFlags));
  if (!lock && errno == ENOENT) {
    lock = Descriptor(open(file.c_str(), kFlags | O_CREAT, 0444));
    if (lock) fchmod(lock.get(), 0444);
  }
  if (!lock) throw_errno("open the lock", file.string());
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) throw_errno("lock", file.string());
  return Descriptor();
}

PortLease lease_port(const Path& locks) {
  const auto start = static_cast<int>(std::random_device()() % kPortCount);
  for (int i = 0; i < kPortCount; ++i) {
    const int port = kFirstPort + (start + i) % kPortCount;
    Descriptor lock = try_lock(locks / fmt::format("port-{}", port));
    if (lock && is_free_port(port)) return {port, std::move(lock)};
  }
  errno = EADDRINUSE;
  throw_errno("find a free port from", std::to_string(kFirstPort));
}

}  // namespace fp8check
