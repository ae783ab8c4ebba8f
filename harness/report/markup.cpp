#include "harness/report/markup.h"

#include "harness/base/text.h"

namespace fp8check {

std::string markup_text(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) {
    switch (c) {
      case '&':
        result += "&amp;";
        break;
      case '<':
        result += "&lt;";
        break;
      case '>':
        result += "&gt;";
        break;
      case '"':
        result += "&quot;";
        break;
      default:
        result += c;
    }
  }
  return result;
}

std::string markup_line(std::string_view text) {
  return join(split(markup_text(text), '\n'), "&#10;");
}

}  // namespace fp8check
