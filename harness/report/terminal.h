// Writing to a terminal or a CI log.
#pragma once

#include <ostream>
#include <string>

#include "harness/base/environment.h"

namespace fp8check {

enum class Ink { kPlain, kBold, kDim, kRed, kGreen, kYellow };

class Terminal {
 public:
  // Colour and redrawing need a terminal; NO_COLOR turns colour off.
  Terminal(std::ostream& out, const Environment& environment);

  bool is_live() const { return live_; }
  size_t width() const;

  // `text`, made inert, in colour where there is any.
  std::string paint(std::string_view text, Ink ink) const;
  void line(std::string_view text = "", Ink ink = Ink::kPlain) const;
  // "    label          text", with the further lines of `text` aligned below its first.
  void field(std::string_view label, std::string_view text, Ink label_ink = Ink::kPlain) const;
  std::ostream& stream() const { return out_; }

 private:
  std::ostream& out_;
  bool live_;
  bool colour_;
};

}  // namespace fp8check
