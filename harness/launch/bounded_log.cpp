#include "harness/launch/bounded_log.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <system_error>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace fp8check {

BoundedLog::BoundedLog(const Path& path, size_t limit)
    : file_(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)), limit_(limit) {
  if (!file_) throw_errno("create", path.string());
}

void BoundedLog::store(std::string_view text) {
  if (error_.empty() && !write_all(file_.get(), text)) {
    error_ = std::generic_category().message(errno);
  }
}

void BoundedLog::append(std::string_view text) {
  const size_t room = std::min(text.size(), limit_ - std::min(limit_, appended_));
  store(text.substr(0, room));
  tail_ += text.substr(room);
  if (tail_.size() > 2 * limit_) tail_.erase(0, tail_.size() - limit_);
  appended_ += text.size();
}

void BoundedLog::finish() {
  if (appended_ > 2 * limit_) {
    tail_.erase(0, tail_.size() - std::min(tail_.size(), limit_));
    store(fmt::format("\n[fp8check left out {} bytes here]\n",
                      with_commas(static_cast<int64_t>(appended_ - 2 * limit_))));
  }
  store(std::exchange(tail_, ""));
  if (!file_.close() && error_.empty()) error_ = std::generic_category().message(errno);
}

}  // namespace fp8check
