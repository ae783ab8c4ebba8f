#pragma once

#include <string>

namespace fp8check {

// Any bytes as the text of an XML or HTML element.
std::string markup_text(std::string_view text);
// As the value of an attribute, or text that must stay on one line.
std::string markup_line(std::string_view text);

}  // namespace fp8check
