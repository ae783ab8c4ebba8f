#include "harness/base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <iconv.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace fp8check {
namespace {

std::string from_utf16(std::string bytes, const Path& path) {
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  const bool opened = reinterpret_cast<intptr_t>(converter) != -1;
  if (opened) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  if (in_left > 0) {
    throw InputError({display_path(path)}, "this UTF-16 file cannot be decoded",
                     "save it as UTF-8");
  }
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

bool Descriptor::close() noexcept {
  return fd_ < 0 || ::close(std::exchange(fd_, -1)) == 0 || errno == EINTR;
}

std::pair<Descriptor, Descriptor> socket_pair(int type) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("create", "a socket pair");
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::string read_file(const Path& path, size_t limit) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  std::array<char, 1 << 16> block{};
  ssize_t count = -1;
  while (file && (count = read(file.get(), block.data(), block.size())) > 0) {
    content.append(block.data(), count);
    if (content.size() > limit) {
      throw InputError({display_path(path)},
                       fmt::format("the file is larger than the limit of {} bytes",
                                   with_commas(static_cast<int64_t>(limit))),
                       "check that this is the file you meant, or split it");
    }
  }
  if (count < 0) {
    const std::string reason = std::generic_category().message(errno);
    throw InputError({display_path(path)}, "cannot read the file: " + reason,
                     "check the path and its permissions");
  }
  return content;
}

std::string read_text(const Path& path, size_t limit) {
  return as_text(read_file(path, limit), path);
}

std::string as_text(std::string bytes, const Path& path) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    bytes = from_utf16(std::move(bytes), path);
  }
  const std::string_view body = without_bom(bytes);
  if (body.size() == bytes.size() && body.find('\r') == std::string_view::npos) return bytes;
  std::string text;
  text.reserve(body.size());
  for (size_t i = 0; i < body.size(); ++i) {
    if (body[i] != '\r') {
      text += body[i];
    } else if (i + 1 == body.size() || body[i + 1] != '\n') {
      text += '\n';
    }
  }
  return text;
}

std::string read_tail(const Path& path, size_t bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const off_t size = file ? lseek(file.get(), 0, SEEK_END) : 0;
  if (size <= 0) return "";
  std::string tail(std::min(bytes, static_cast<size_t>(size)), '\0');
  const ssize_t count =
      pread(file.get(), tail.data(), tail.size(), size - static_cast<off_t>(tail.size()));
  tail.resize(std::max<ssize_t>(count, 0));
  return tail;
}

bool write_all(int fd, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = write(fd, content.data(), content.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) content.remove_prefix(count);
  }
  return true;
}

void write_file(const Path& path, std::string_view content) {
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  const Path temporary =
      path.parent_path() / fmt::format(".{}.{}.tmp", path.filename().string(), gettid());
  Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file && write_all(file.get(), content) && file.close() &&
      std::rename(temporary.c_str(), path.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  unlink(temporary.c_str());
  errno = cause;
  throw_errno("write", path.string());
}

std::string display_path(const Path& path) {
  const Path absolute = std::filesystem::absolute(path).lexically_normal();
  const Path relative = absolute.lexically_relative(std::filesystem::current_path());
  return relative.empty() || *relative.begin() == ".." ? absolute.string() : relative.string();
}

}  // namespace fp8check
