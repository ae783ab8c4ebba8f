#include "harness/launch/task.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>

#include "harness/base/json.h"

namespace fp8check {
namespace {

// A worker that is dead or does not read shows as its own failure, or as a timeout.
void send_request(int channel, const ProcessSpec& process) {
  const std::string line = dump_json({{"arguments", process.arguments},
                                      {"variables", process.variables},
                                      {"cwd", process.cwd.string()}}) +
                           "\n";
  const timeval patience{60, 0};
  setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  send(channel, line.data(), line.size(), MSG_NOSIGNAL);
}

// The reply is an exit code, or minus the number of a signal.
int wait_status_of(std::string_view reply) {
  const int64_t code = parse_integer(trim(reply)).value_or(255);
  if (code < 0 && code > -NSIG) return static_cast<int>(-code);
  return W_EXITCODE(code >= 0 && code < 256 ? static_cast<int>(code) : 255, 0);
}

}  // namespace

Task::Task(const TaskSpec& spec, ForkServer& fork_server, WorkerPool* pool, const Secrets& secrets)
    : spec_(spec), pool_(spec.worker ? pool : nullptr), log_(spec.log, secrets) {
  if (pool_ == nullptr || !spec.worker) {
    process_ = std::make_unique<Process>(fork_server, spec.process);
    return;
  }
  if (ForkingWorker::is_started_by(*spec.worker)) {
    forked_by_ = pool_->share(*spec.worker, spec.rank.value_or(0));
    process_ = forked_by_->fork();
    send_request(process_->link(), spec.process);
    return;
  }
  process_ = pool_->take(*spec.worker);
  awaits_reply_ = !process_->gone();
  if (awaits_reply_) send_request(process_->channel(), spec.process);
}

Task::~Task() {
  if (forked_by_ && !done()) forked_by_->end_unless_ready([](std::string_view) {});
}

void Task::add_events(std::vector<pollfd>& events) const {
  if (done()) return;
  process_->add_events(events);
  if (awaits_reply_) events.push_back({process_->channel(), POLLIN, 0});
}

void Task::read_reply() {
  constexpr size_t kLongestReply = 64;
  std::array<char, kLongestReply> block{};
  const ssize_t count = recv(process_->channel(), block.data(), block.size(), MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count > 0) reply_.append(block.data(), count);
  awaits_reply_ = count > 0 && !reply_.ends_with('\n') && reply_.size() < kLongestReply;
  if (count > 0 && !awaits_reply_) {
    ending_ = {.wait_status = wait_status_of(reply_), .ended_at = monotonic_now()};
  }
}

void Task::pass_on(std::string_view output) {
  log_.append(output);
  spec_.tap(output);
}

void Task::pump() {
  if (done()) return;
  const OutputSink sink = [this](std::string_view text) {
    spec_.is_srun ? pass_on(srun_lines_.feed(text)) : pass_on(text);
  };
  if (forked_by_) forked_by_->pump(sink);
  if (awaits_reply_) {
    read_reply();
    if (ending_) process_->drain(sink);
    if (ending_ && ending_->wait_status == 0 && !stopped_ && spec_.worker) {
      pool_->put_back(*spec_.worker, std::move(process_));
      log_.finish();
      return;
    }
    if (ending_) process_->kill();  // a failure may have left it in any state
  }
  process_->pump(sink);
  if (!ending_) ending_ = process_->report();
  if (process_->gone()) {
    if (const auto end = forked_by_ ? forked_by_->end_unless_ready(sink) : std::nullopt)
      ending_ = end;
    process_.reset();
    pass_on(srun_lines_.finish());
    log_.finish();
  }
}

void Task::stop(bool hard) {
  if (ending_ || done()) return;
  stopped_ = true;
  if (hard && forked_by_)
    forked_by_->end_unless_ready([this](std::string_view text) { pass_on(text); });
  hard ? process_->kill() : process_->terminate();
}

bool Task::failed() const {
  return ending_ && !stopped_ && (ending_->start_error != 0 || ending_->wait_status != 0);
}

ProcessOutcome Task::outcome() const {
  const KeeperReport report = ending_.value_or(KeeperReport{});
  const int status = report.start_error != 0 ? W_EXITCODE(127, 0) : report.wait_status;
  return {.rank = spec_.rank,
          .exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
          .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          .stopped = stopped_,
          .log = spec_.log};
}

}  // namespace fp8check
