#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace fp8check {

using Path = std::filesystem::path;

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() { close(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  // False, with errno set, if what was written is lost, as on a full network disk.
  bool close() noexcept;

 private:
  int fd_ = -1;
};

// Two connected Unix sockets of this type, such as SOCK_STREAM.
std::pair<Descriptor, Descriptor> socket_pair(int type);

// The bytes of a file. InputError if it cannot be read or is longer than `limit`.
std::string read_file(const Path& path, size_t limit);
// As read_file, for a file that a person saved: UTF-8 with "\n" line ends and no byte-order mark,
// from UTF-8 or from UTF-16 with a mark.
std::string read_text(const Path& path, size_t limit);
// The same for bytes that were read from `path`.
std::string as_text(std::string bytes, const Path& path);
// The last `bytes` of a file at the most; empty if there is no such file.
std::string read_tail(const Path& path, size_t bytes);

// Atomic: a reader sees the old content or the new, never a part. Creates the folders.
void write_file(const Path& path, std::string_view content);
// False, with errno set, if not all of it was written.
bool write_all(int fd, std::string_view content);

// Relative to the working folder if it lies below it, else absolute: for messages and commands.
std::string display_path(const Path& path);

}  // namespace fp8check
