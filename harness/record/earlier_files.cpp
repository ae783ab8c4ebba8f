#include "harness/record/earlier_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/record/mapped_file.h"

namespace fp8check {
namespace {

Descriptor open_regular(const Path& path, struct stat& status) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const bool is_regular = file && fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode);
  return is_regular ? std::move(file) : Descriptor();
}

uint64_t digest_before(const Descriptor& file, off_t end) {
  constexpr off_t kCompared = 1 << 16;
  std::string bytes(std::min(end, kCompared), '\0');
  const ssize_t count = pread(file.get(), bytes.data(), bytes.size(), end - std::ssize(bytes));
  bytes.resize(std::max<ssize_t>(count, 0));
  return stable_hash(bytes);
}

}  // namespace

void EarlierFiles::Unmap::operator()(char* page) const {
  munmap(page, 1);
}

EarlierFiles::EarlierFiles(const Path& path) {
  for (const Path& name : files_at(path)) {
    File noted;
    const Descriptor file = open_regular(name, noted.status);
    if (!file || noted.status.st_size == 0) continue;
    noted.digest = digest_before(file, noted.status.st_size);
    void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.get(), 0);
    if (page == MAP_FAILED) throw_errno("look at", name.string());
    noted.page.reset(static_cast<char*>(page));
    noted.changed_byte = *noted.page = static_cast<char>(~*noted.page);
    files_[name] = std::move(noted);
  }
}

size_t EarlierFiles::old_bytes(const Path& file) const {
  struct stat now {};
  const Descriptor opened = open_regular(file, now);
  // By its inode, since a log that is rotated has another name by now.
  for (const auto& [name, before] : files_) {
    if (!opened || now.st_dev != before.status.st_dev || now.st_ino != before.status.st_ino)
      continue;
    const off_t size = before.status.st_size;
    const bool kept = now.st_size >= size && *before.page == before.changed_byte &&
                      digest_before(opened, size) == before.digest;
    return kept ? size : 0;
  }
  return 0;
}

}  // namespace fp8check
