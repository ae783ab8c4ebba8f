#include "harness/launch/stop_signal.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>

#include "harness/base/error.h"

namespace fp8check {

StopSignal::StopSignal() : requests_(eventfd(0, EFD_CLOEXEC)) {
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGINT);
  sigaddset(&stops, SIGTERM);
  struct sigaction on_hangup {};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&stops, SIGHUP);  // nohup ignores it
  signals_ = Descriptor(signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_ || !requests_) throw_errno("watch for", "signals");
  pthread_sigmask(SIG_BLOCK, &stops, &previous_mask_);
}

StopSignal::~StopSignal() {
  signalfd_siginfo handled{};
  while (read(signals_.get(), &handled, sizeof handled) > 0) {
  }
  pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
}

void StopSignal::request() const {
  eventfd_write(requests_.get(), 1);
}

bool StopSignal::requested() const {
  std::array<pollfd, 2> events{{{signals_.get(), POLLIN, 0}, {requests_.get(), POLLIN, 0}}};
  return poll(events.data(), events.size(), 0) > 0;
}

}  // namespace fp8check
