#include "harness/launch/bounded_log.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace fp8check {

BoundedLog::BoundedLog(const Path& path, const Secrets& secrets, size_t limit)
    : file_(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)),
      scrubber_(secrets),
      limit_(limit) {
  if (!file_) throw_errno("create", path.string());
}

void BoundedLog::store(std::string_view text) {
  if (error_ == 0 && !write_all(file_.get(), text)) error_ = errno;
}

void BoundedLog::keep(std::string_view clean) {
  const size_t room = std::min(clean.size(), limit_ - std::min(limit_, scrubbed_));
  store(clean.substr(0, room));
  tail_ += clean.substr(room);
  if (tail_.size() > 2 * limit_) tail_.erase(0, tail_.size() - limit_);
  scrubbed_ += clean.size();
}

void BoundedLog::append(std::string_view text) {
  appended_ += text.size();
  keep(scrubber_.feed(text));
}

void BoundedLog::finish() {
  keep(scrubber_.finish());
  if (scrubbed_ > 2 * limit_) {
    tail_.erase(0, tail_.size() - std::min(tail_.size(), limit_));
    store(fmt::format("\n[fp8check left out {} bytes here]\n",
                      with_commas(static_cast<int64_t>(scrubbed_ - 2 * limit_))));
  }
  store(std::exchange(tail_, ""));
  if (!file_.close() && error_ == 0) error_ = errno;
}

}  // namespace fp8check
