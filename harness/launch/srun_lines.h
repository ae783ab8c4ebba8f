// srun cuts a task's line after 1,024 bytes, and labels each part as a line of its own. A secret or
// a metric that lay across the cut would not be found.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace fp8check {

class SrunLines {
 public:
  // The lines that are whole by now, each with one label.
  std::string feed(std::string_view piece);
  std::string finish();

 private:
  std::string take_line();

  std::string line_;
  std::map<std::string, std::string> unfinished_;  // by label
};

}  // namespace fp8check
