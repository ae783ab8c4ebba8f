#include "harness/record/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace fp8check {
namespace {

bool is_utf16(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

// zlib passes on as it is what is not gzipped.
std::string read_unpacked(const Path& path) {
  constexpr size_t kLargest = size_t{1} << 30U;
  constexpr unsigned kBlock = 1U << 16U;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  std::string content;
  std::string block(kBlock, '\0');
  for (int count = 0; file && (count = gzread(file.get(), block.data(), kBlock)) > 0;) {
    content.append(block, 0, count);
    if (content.size() > kLargest) {
      throw InputError({display_path(path)}, "this holds more than the limit of 1 GiB",
                       "give it as a plain file, which has no limit");
    }
  }
  int status = Z_ERRNO;
  if (file) gzerror(file.get(), &status);
  if (status == Z_OK) return content;
  throw InputError({display_path(path)},
                   status == Z_ERRNO
                       ? "cannot read the file: " + std::generic_category().message(errno)
                       : "this gzipped file is damaged, or was cut short",
                   "check that it is whole, and that you may read it");
}

}  // namespace

MappedFile::MappedFile(const Path& path, size_t copy_below) {
  const auto refusal = [&](const std::string& reason) {
    return InputError({display_path(path)}, "cannot read the file: " + reason,
                      "check the path and its permissions");
  };
  // O_NONBLOCK, since opening a pipe would otherwise wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) {
    throw refusal(std::generic_category().message(errno));
  }
  if (!S_ISREG(status.st_mode)) throw refusal("it is not a regular file");
  if (status.st_size == 0) return;
  if (static_cast<size_t>(status.st_size) < copy_below) {
    copy_.resize(status.st_size);
    const ssize_t count = read(file.get(), copy_.data(), copy_.size());
    if (count < 0) throw refusal(std::generic_category().message(errno));
    copy_.resize(count);
    return;
  }
  void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) throw refusal(std::generic_category().message(errno));
  start_ = start;
  size_ = status.st_size;
}

MappedFile::~MappedFile() {
  if (start_ != nullptr) munmap(start_, size_);
}

SavedFile::SavedFile(const Path& path, bool may_be_pipe) {
  std::error_code unknown;
  if (!may_be_pipe || !std::filesystem::is_fifo(path, unknown)) {
    const std::string_view bytes = mapped_.emplace(path).bytes();
    if (!bytes.starts_with("\x1f\x8b") && !is_utf16(bytes)) return;
    mapped_.reset();
  }
  decoded_ = read_unpacked(path);
  if (is_utf16(decoded_)) decoded_ = as_text(std::move(decoded_), path);
}

std::vector<Path> files_at(const Path& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  std::vector<Path> files;
  for (fs::recursive_directory_iterator entry(path, fs::directory_options::skip_permission_denied,
                                              error);
       !error && entry != fs::end(entry); entry.increment(error)) {
    std::error_code broken_link;
    if (entry->is_regular_file(broken_link)) files.push_back(entry->path());
  }
  if (error) {
    throw InputError({display_path(path)}, "cannot read the folder: " + error.message(),
                     "check the path and its permissions");
  }
  std::sort(files.begin(), files.end());
  return files;
}

void for_each_line(std::string_view text, const LineVisitor& visit) {
  text = without_bom(text);
  size_t feed = text.find('\n');
  int number = 0;
  for (size_t start = 0; start < text.size();) {
    if (feed < start) feed = text.find('\n', start);
    std::string_view line = text.substr(start, std::min(feed, text.size()) - start);
    line = line.substr(0, line.find('\r'));
    visit(line, ++number);
    start += line.size();
    start += text.substr(start, 2) == "\r\n" ? 2 : 1;
  }
}

void for_each_line_of(const Path& path, const LineVisitor& visit) {
  for_each_line(SavedFile(path).bytes(), visit);
}

}  // namespace fp8check
