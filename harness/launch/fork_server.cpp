// A request is one message that carries only descriptors. One alone is a folder to guard. Otherwise
// the first is a file in memory, with the numbers of arguments and variables and then every word,
// each ended by NUL.
#include "harness/launch/fork_server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "harness/base/error.h"
#include "harness/launch/keeper.h"

namespace fp8check {
namespace {

struct WordCounts {
  size_t arguments = 0;
  size_t variables = 0;
};

struct Parcel {
  int words = -1;
  int output = -1;
  int link = -1;
  int channel = -1;  // last, since it may be absent
};

class Envelope {
 public:
  explicit Envelope(size_t parcel_bytes = sizeof(Parcel)) {
    message_.msg_iov = &data_;
    message_.msg_iovlen = 1;
    message_.msg_control = control_.data();
    message_.msg_controllen = CMSG_SPACE(parcel_bytes);
  }
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  msghdr* message() { return &message_; }

 private:
  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Parcel))> control_{};
  msghdr message_{};
};

// From here to `serve`, code runs in the child of a threaded process, and so cannot allocate.

bool receive_parcel(int socket, Parcel& parcel) {
  Envelope envelope;
  if (TEMP_FAILURE_RETRY(recvmsg(socket, envelope.message(), 0)) <= 0) return false;
  const cmsghdr* header = CMSG_FIRSTHDR(envelope.message());
  if (header == nullptr) return false;
  parcel = {};
  std::memcpy(static_cast<void*>(&parcel), CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
  return true;
}

[[noreturn]] void keep_parcel(const Parcel& parcel) {
  const auto size = static_cast<size_t>(lseek(parcel.words, 0, SEEK_END));
  void* file = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, parcel.words, 0);
  // No word is shorter than one byte. Pages that stay untouched cost nothing, and read as null.
  void* table = mmap(nullptr, size * sizeof(char*), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (file == MAP_FAILED || table == MAP_FAILED) {
    send_keeper_report(parcel.link, errno);
    _exit(0);
  }
  const WordCounts counts = *static_cast<const WordCounts*>(file);
  char* rest = static_cast<char*>(file) + sizeof counts;
  const auto next_word = [&] { return std::exchange(rest, rest + std::strlen(rest) + 1); };
  const char* program = next_word();
  const char* cwd = next_word();
  auto** arguments = static_cast<char**>(table);
  char** variables = arguments + counts.arguments + 1;
  for (size_t i = 0; i < counts.arguments; ++i) arguments[i] = next_word();
  for (size_t i = 0; i < counts.variables; ++i) variables[i] = next_word();
  become_keeper({program, arguments, variables, cwd, parcel.output, parcel.channel, parcel.link});
}

// Deletes all in `folder`, or in a run's folder what was not scrubbed as it was written.
void delete_unscrubbed(int folder, bool all) {
  for_each_entry(folder, [&](const char* name) {
    const std::string_view text(name);
    const bool goes = all || text == "scratch" || text == "out" || text.ends_with("config.json");
    if (goes ? unlinkat(folder, name, 0) == 0 : !text.starts_with("phase-")) return;
    const int inner = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (inner < 0) return;
    delete_unscrubbed(inner, goes);
    close(inner);
    unlinkat(folder, name, AT_REMOVEDIR);
  });
}

// By descriptor, so that a folder which a later run has made in the same place is never touched.
class GuardedFolders {
 public:
  void add(int folder) {
    size_t kept = 0;
    for (size_t i = 0; i < count_; ++i) {
      if (is_marked(folders_[i])) {
        folders_[kept++] = folders_[i];
      } else {
        close(folders_[i]);
      }
    }
    count_ = std::min(kept + 1, folders_.size());
    folders_[count_ - 1] = folder;
  }

  void clear_up() const {
    for (size_t i = 0; i < count_; ++i) {
      if (is_marked(folders_[i])) delete_unscrubbed(folders_[i], false);
    }
  }

 private:
  static bool is_marked(int folder) { return faccessat(folder, kUnscrubbedMark, F_OK, 0) == 0; }

  std::array<int, 1 << 14> folders_{};  // more than can run at once
  size_t count_ = 0;
};

// False once the harness has closed the socket or died.
bool take_request(int socket, GuardedFolders& guarded) {
  Parcel parcel;
  if (!receive_parcel(socket, parcel)) return false;
  if (parcel.link < 0) {
    guarded.add(parcel.words);
    return true;
  }
  const pid_t keeper = fork_without_handlers();
  if (keeper == 0) keep_parcel(parcel);
  if (keeper < 0) send_keeper_report(parcel.link, errno);
  for (const int fd : {parcel.words, parcel.output, parcel.link, parcel.channel}) close(fd);
  return true;
}

// Ends once the harness is gone, and every keeper with all that it kept.
[[noreturn]] void serve(int socket) {
  detach_as(kForkServerName);
  dup2(socket, STDIN_FILENO);
  // Stdout and stderr stay open, so that whoever waits for their end also waits for the clearing
  // up.
  close_descriptors_from(STDERR_FILENO + 1);
  GuardedFolders guarded;
  std::array<pollfd, 2> events{{{STDIN_FILENO, POLLIN, 0}, {open_child_events(), POLLIN, 0}}};
  auto& [requests, deaths] = events;
  for (bool has_strays = false;;) {
    constexpr int kLongestSleepMs = 1000;
    poll(events.data(), events.size(), kLongestSleepMs);
    if (requests.revents != 0 && !take_request(requests.fd, guarded))
      close(std::exchange(requests.fd, -1));

    take_child_events(deaths.fd);
    pid_t reaped = 0;
    for (int status = 0; (reaped = waitpid(-1, &status, WNOHANG)) > 0;) {
      has_strays = has_strays || status != 0;  // a keeper that was not killed exits 0
    }
    if (reaped < 0 && requests.fd < 0) {
      guarded.clear_up();
      _exit(0);
    }
    has_strays = has_strays && kill_children(Spare::kKeepers);
  }
}

Descriptor words_of_request(const KeeperRequest& request) {
  const WordCounts counts{request.arguments.size(), request.variables.size()};
  std::string bytes(reinterpret_cast<const char*>(&counts), sizeof counts);
  // A word with a NUL inside ends there, as it would for execve.
  const auto append = [&](const std::string& word) {
    bytes.append(word, 0, word.find('\0')).push_back('\0');
  };
  append(request.program.string());
  append(request.cwd.string());
  for (const std::string& word : request.arguments) append(word);
  for (const std::string& word : request.variables) append(word);
  Descriptor file(memfd_create("fp8check-command", MFD_CLOEXEC));
  if (!file || !write_all(file.get(), bytes)) throw_errno("start", request.program.string());
  return file;
}

// Each rank takes three descriptors here, and a rank's sockets grow with the number of ranks too.
void allow_most_open_files() {
  constexpr rlim_t kPlenty = 1 << 20;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, kPlenty));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

bool send_descriptors(int socket, const std::vector<int>& descriptors) {
  const size_t bytes = descriptors.size() * sizeof(int);
  Envelope envelope(bytes);
  cmsghdr* header = CMSG_FIRSTHDR(envelope.message());
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(bytes);
  std::memcpy(CMSG_DATA(header), descriptors.data(), bytes);
  return TEMP_FAILURE_RETRY(sendmsg(socket, envelope.message(), MSG_NOSIGNAL)) > 0;
}

ForkServer::~ForkServer() {
  socket_.close();
  if (pid_ > 0) TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

void ForkServer::start() {
  if (pid_ > 0) waitpid(pid_, nullptr, WNOHANG);
  socket_.close();
  auto [ours, theirs] = socket_pair(SOCK_SEQPACKET);
  allow_most_open_files();
  pid_ = fork();
  if (pid_ == 0) {
    ours.close();
    serve(theirs.get());
  }
  if (pid_ < 0) throw_errno("start", "the process that starts ranks");
  socket_ = std::move(ours);
}

void ForkServer::send(const std::vector<int>& descriptors) {
  const std::lock_guard lock(mutex_);
  if (socket_ && send_descriptors(socket_.get(), descriptors)) return;
  start();
  if (!send_descriptors(socket_.get(), descriptors))
    throw_errno("reach", "the process that starts ranks");
}

void ForkServer::start_keeper(const KeeperRequest& request) {
  const Descriptor words = words_of_request(request);
  std::vector<int> descriptors{words.get(), request.output, request.link};
  if (request.channel >= 0) descriptors.push_back(request.channel);
  send(descriptors);
}

void ForkServer::guard_unscrubbed(const Path& folder) {
  write_file(folder / kUnscrubbedMark, "");
  const Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!opened) throw_errno("open", folder.string());
  send({opened.get()});
}

}  // namespace fp8check
