// Ids, such as smoke/tp=2,fp8=delayed.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "harness/cases/config.h"

namespace fp8check {

// Keys and values as typed, before a case file gives them types.
using TypedSettings = std::vector<std::pair<std::string, std::string>>;

struct ParsedId {
  std::string stem;  // with the folder in front, if there is one
  TypedSettings settings;
};

std::string format_id(const std::string& stem, const Settings& settings);
ParsedId parse_id(const std::string& id);

// "key=value", as given to `flag`.
std::pair<std::string, std::string> parse_assignment(const std::string& text,
                                                     const std::string& flag);

}  // namespace fp8check
