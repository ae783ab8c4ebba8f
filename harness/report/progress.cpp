#include "harness/report/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "harness/report/findings.h"
#include "harness/report/terminal.h"

namespace fp8check {
namespace {

constexpr size_t kFailuresShownLive = 20;  // the closing report groups all of them
constexpr double kSecondsBetweenLines = 15;

class TerminalProgress : public Progress {
 public:
  TerminalProgress(std::ostream& out, const Environment& environment)
      : terminal_(out, environment) {}

  void begin(const Results& results, size_t runs) override {
    runs_ = runs;
    start_ = Clock::now();
    std::set<std::string> places;
    size_t runnable = 0;
    for (const CaseResult& result : results.cases) {
      if (result.outcome == Outcome::kUnsupported) continue;
      ++runnable;
      places.insert(result.device + " with " + result.transport);
    }
    if (runnable == 0) return;
    std::string text =
        fmt::format("Running {} on {}", counted(static_cast<int64_t>(runnable), "case"),
                    join({places.begin(), places.end()}, " and "));
    if (runs > runnable) text += fmt::format(", and {} more to compare with", runs - runnable);
    print(text, Ink::kPlain);
  }

  void measuring_noise(size_t further_runs) override {
    runs_ += further_runs;
    print(fmt::format("Measuring the noise of `native` with {}",
                      counted(static_cast<int64_t>(further_runs), "more run")),
          Ink::kPlain);
  }

  void run_started(const std::string& id) override { running_.push_back(id); }

  void run_finished(const std::string& id, double /*seconds*/) override {
    const auto found = std::find(running_.begin(), running_.end(), id);
    if (found != running_.end()) running_.erase(found);
    ++finished_;
    last_finish_ = elapsed();
  }

  void case_judged(const CaseResult& result) override {
    if (result.outcome != Outcome::kFail && result.outcome != Outcome::kXpass) return;
    if (++failed_ <= kFailuresShownLive) {
      const std::string why = result.outcome == Outcome::kXpass ? "xpass"
                              : is_blocked(result)              ? "blocked"
                                                                : leading_failure(result).check;
      print(fmt::format("fail  {}  ({})", result.id, why), Ink::kRed);
    } else if (failed_ == kFailuresShownLive + 1) {
      print("      further failures are only counted until the end", Ink::kDim);
    }
  }

  void notice(const std::string& text) override { print(text, Ink::kYellow); }

  void tick() override {
    if (terminal_.is_live()) {
      std::string text = status();
      if (!running_.empty()) text += "  " + running_.front();
      // A line that wraps cannot be erased.
      text = clipped(inert(text), std::max<size_t>(terminal_.width(), 5) - 4);
      terminal_.stream() << "\r\x1b[K" << text << std::flush;
      drawn_ = true;
    } else if (elapsed() - last_line_ >= kSecondsBetweenLines) {
      last_line_ = elapsed();
      print(status(), Ink::kPlain);
    }
  }

  void end() override {
    erase_status();
    terminal_.stream().flush();
  }

 private:
  using Clock = std::chrono::steady_clock;

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  std::string status() const {
    std::string text = fmt::format("[{}/{}] {}", finished_, runs_, duration_text(elapsed()));
    if (failed_ > 0) text += fmt::format(", {} failed", failed_);
    if (finished_ > 0 && finished_ < runs_) {
      const double total =
          last_finish_ * static_cast<double>(runs_) / static_cast<double>(finished_);
      if (total > elapsed())
        text += fmt::format(", about {} left", duration_text(total - elapsed()));
    }
    return text;
  }

  void erase_status() {
    if (std::exchange(drawn_, false)) terminal_.stream() << "\r\x1b[K";
  }

  void print(const std::string& text, Ink ink) {
    erase_status();
    terminal_.line(text, ink);
    terminal_.stream().flush();
  }

  Terminal terminal_;
  Clock::time_point start_ = Clock::now();
  Strings running_;
  size_t runs_ = 0;
  size_t finished_ = 0;
  size_t failed_ = 0;
  double last_finish_ = 0;
  double last_line_ = 0;
  bool drawn_ = false;
};

}  // namespace

std::unique_ptr<Progress> terminal_progress(std::ostream& out, const Environment& environment) {
  return std::make_unique<TerminalProgress>(out, environment);
}

}  // namespace fp8check
