#pragma once

#include <sys/inotify.h>
#include <unistd.h>

#include <array>

#include "harness/base/error.h"
#include "harness/base/files.h"

namespace fp8check {

// Tells whether any process on this machine has opened a file since the watch began.
class OpenWatch {
 public:
  explicit OpenWatch(const Path& file) : events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
    if (!events_ || inotify_add_watch(events_.get(), file.c_str(), IN_OPEN | IN_ONESHOT) < 0)
      throw_errno("watch the config (`reads_config: on` in the manifest spares that)",
                  file.string());
  }

  // Ask once.
  bool was_opened() const {
    std::array<char, sizeof(inotify_event)> event{};
    return read(events_.get(), event.data(), event.size()) > 0;
  }

 private:
  Descriptor events_;
};

}  // namespace fp8check
