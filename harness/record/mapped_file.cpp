#include "harness/record/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace fp8check {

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
  const MappedFile file(path);
  if (file.bytes().starts_with("\xFF\xFE") || file.bytes().starts_with("\xFE\xFF")) {
    for_each_line(read_text(path, size_t{1} << 30U), visit);
  } else {
    for_each_line(file.bytes(), visit);
  }
}

}  // namespace fp8check
