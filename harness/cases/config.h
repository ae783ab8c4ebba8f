// Configurations and their values.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/base/json.h"

namespace fp8check {

// A flat JSON object, from keys to booleans, numbers, strings or lists.
using Config = Json;

// Keys with values, in the order in which an id names them.
using Settings = std::vector<std::pair<std::string, Json>>;

// A value as ids and messages spell it: booleans are `on` and `off`, strings have no quotes.
std::string value_text(const Json& value);

// on/off, true/false and yes/no, in any case.
std::optional<bool> parse_switch(std::string_view text);

}  // namespace fp8check
