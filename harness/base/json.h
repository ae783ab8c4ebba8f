// JSON in and out. Use these rather than Json::parse and dump: they are compiled once, and safe on
// text that is not UTF-8.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "harness/base/error.h"
#include "harness/base/files.h"

namespace fp8check {

using Json = nlohmann::json;

inline constexpr size_t kLargestJsonFile = size_t{1} << 30U;

// InputError at `where`, whose line is that of the text's first line, for bad or too deep JSON.
Json parse_json(std::string_view text, const Location& where);
Json read_json(const Path& path, size_t limit = kLargestJsonFile);
// As read_json, but each object in the top-level list `key` goes to `take` and is not kept. A large
// file then never stands in memory as one tree.
Json read_json_taking(const Path& path, std::string_view key,
                      const std::function<void(const Json&)>& take);

// One line, or indented by `indent` spaces.
std::string dump_json(const Json& value, int indent = -1);
// Indented and atomic.
void write_json(const Path& path, const Json& value);

// Refuses a stored `document` ("golden", "record") with no version, or one above `newest`.
void require_version(const Json& document, int newest, std::string_view what,
                     const Location& where);

// Finite numbers as they are; the others as "nan", "inf" and "-inf".
Json number_to_json(double number);
std::optional<double> number_from_json(const Json& value);

}  // namespace fp8check
