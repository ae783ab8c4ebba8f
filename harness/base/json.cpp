#include "harness/base/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/base/text.h"

namespace fp8check {
namespace {

constexpr int kDeepestJson = 64;

// Copying and printing JSON recurse, so depth is bounded before parsing.
bool nests_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kDeepestJson; ++i) {
    const char c = text[i];
    if (in_string && c == '\\') {
      ++i;
    } else if (c == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      depth += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
    }
  }
  return depth > kDeepestJson;
}

Location location_of_byte(std::string_view text, size_t byte, Location start) {
  const std::string_view before = text.substr(0, byte > 0 ? byte - 1 : 0);
  start.line =
      std::max(start.line, 1) + static_cast<int>(std::count(before.begin(), before.end(), '\n'));
  start.column = static_cast<int>(before.size() - before.rfind('\n'));  // npos wraps to size + 1
  return start;
}

Json parse_filtered(std::string_view text, const Location& where,
                    const Json::parser_callback_t& keep) {
  const std::string remedy = "mend the file, restore it, or write it again";
  if (nests_too_deep(text)) {
    throw InputError(where, fmt::format("JSON nests deeper than {} levels", kDeepestJson), remedy);
  }
  const auto cause = [](const std::string& message) {
    constexpr size_t kLongestCause = 200;
    const size_t colon = message.find(": ");
    return "not valid JSON: " +
           message.substr(colon == std::string::npos ? 0 : colon + 2, kLongestCause);
  };
  try {
    return Json::parse(text, keep);
  } catch (const Json::parse_error& error) {
    throw InputError(location_of_byte(text, error.byte, where), cause(error.what()), remedy);
  } catch (const Json::exception& error) {
    throw InputError(where, cause(error.what()), remedy);
  }
}

}  // namespace

Json parse_json(std::string_view text, const Location& where) {
  return parse_filtered(text, where, nullptr);
}

Json read_json(const Path& path, size_t limit) {
  return parse_json(read_text(path, limit), {display_path(path)});
}

Json read_json_taking(const Path& path, std::string_view key,
                      const std::function<void(const Json&)>& take) {
  using Event = Json::parse_event_t;
  bool named = false;
  bool inside = false;
  const auto keep = [&](int depth, Event event, const Json& parsed) {
    if (depth == 1) {
      if (event == Event::key) named = parsed.get_ref<const std::string&>() == key;
      inside = named && event == Event::array_start;
    }
    if (!inside || depth != 2 || event != Event::object_end) return true;
    take(parsed);
    return false;
  };
  return parse_filtered(read_text(path, kLargestJsonFile), {display_path(path)}, keep);
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void write_json(const Path& path, const Json& value) {
  write_file(path, dump_json(value, 1) + "\n");
}

void require_version(const Json& document, int newest, std::string_view what,
                     const Location& where) {
  // Some writers know only floats, or quote every number.
  const Json stated = document.contains("version") ? document["version"] : Json();
  const double version =
      parse_real(stated.is_string() ? stated.get<std::string>() : dump_json(stated)).value_or(0);
  if (version < 1 || version != std::floor(version)) {
    throw InputError(where, fmt::format("this is no fp8check {}: it has no `version`", what),
                     "check that this is the file you meant");
  }
  if (version > newest) {
    throw InputError(where,
                     fmt::format("this {} has version {}, and this fp8check reads up to {}", what,
                                 version, newest),
                     "upgrade fp8check");
  }
}

Json number_to_json(double number) {
  if (std::isfinite(number)) return number;
  return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
}

std::optional<double> number_from_json(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (value == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (value == "inf") return std::numeric_limits<double>::infinity();
  if (value == "-inf") return -std::numeric_limits<double>::infinity();
  return std::nullopt;
}

}  // namespace fp8check
