#pragma once

#include <string_view>

namespace fp8check {

// The files of this folder, as they were when the harness was built.
struct PageAssets {
  std::string_view html;  // a format string, with {title}, {style}, {data} and {script}
  std::string_view style;
  std::string_view script;
};

PageAssets page_assets();

}  // namespace fp8check
