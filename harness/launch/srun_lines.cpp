#include "harness/launch/srun_lines.h"

#include <utility>

#include "harness/base/text.h"

namespace fp8check {

std::string SrunLines::feed(std::string_view piece) {
  std::string whole;
  for (size_t end = 0; (end = piece.find('\n')) != piece.npos; piece.remove_prefix(end + 1)) {
    line_ += piece.substr(0, end);
    whole += take_line();
  }
  line_ += piece;
  return whole;
}

std::string SrunLines::take_line() {
  constexpr size_t kPart = 1024;
  constexpr size_t kLongestJoined = size_t{1} << 20U;
  const std::string line = std::exchange(line_, "");
  const size_t colon = line.find(": ");
  if (colon == line.npos || !parse_integer(trim(line.substr(0, colon)))) return line + "\n";
  const std::string label = line.substr(0, colon + 2);
  std::string& text = unfinished_[label].append(line, label.size());
  if (line.size() == label.size() + kPart && text.size() < kLongestJoined) return "";
  return label + std::exchange(text, "") + "\n";
}

std::string SrunLines::finish() {
  std::string rest;
  for (const auto& [label, text] : std::exchange(unfinished_, {})) {
    if (!text.empty()) rest.append(label).append(text).append("\n");
  }
  return rest + std::exchange(line_, "");
}

}  // namespace fp8check
