#include "harness/report/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "harness/base/text.h"

namespace fp8check {

Terminal::Terminal(std::ostream& out, const Environment& environment)
    : out_(out),
      live_(&out == &std::cout && isatty(STDOUT_FILENO) != 0 && environment.get("TERM") != "dumb"),
      colour_(live_ && !environment.get("NO_COLOR")) {}

size_t Terminal::width() const {
  winsize size{};
  return live_ && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                                                                                  : 80;
}

std::string Terminal::paint(std::string_view text, Ink ink) const {
  constexpr std::array<std::string_view, 6> kCodes = {"", "1", "2", "1;31", "1;32", "33"};
  if (!colour_ || ink == Ink::kPlain || text.empty()) return inert(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes.at(static_cast<size_t>(ink)), inert(text));
}

void Terminal::line(std::string_view text, Ink ink) const {
  out_ << paint(text, ink) << '\n';
}

void Terminal::field(std::string_view label, std::string_view text, Ink label_ink) const {
  constexpr size_t kLabelWidth = 14;
  for (const std::string& part : split(text, '\n')) {
    const std::string gap(kLabelWidth + 1 - std::min(label.size(), kLabelWidth), ' ');
    out_ << "    " << paint(label, label_ink) << gap << inert(part) << '\n';
    label = "";
  }
}

}  // namespace fp8check
