// Typed access to the fields of a JSON object, with errors that name the field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/json.h"
#include "harness/base/text.h"

namespace fp8check {

using Extents = std::vector<int64_t>;

// Also takes the bare NaN and Infinity that Python's json module writes, and gives them as text.
Json parse_python_json(std::string_view text, const Location& where);

// A null field counts as absent. Numbers and switches may be quoted.
class Fields {
 public:
  // `owner` names the object in errors, and `page` is where the docs describe it.
  Fields(const Json& object, std::string_view owner, const Location& where, std::string_view page);

  const Json* find(const char* name) const;
  bool has(const char* name) const { return find(name) != nullptr; }
  const Json& at(const char* name) const;

  std::string text(const char* name) const;
  std::string text(const char* name, std::string_view otherwise) const;
  // One of `choices`, in any case.
  std::string choice(const char* name, const Strings& choices) const;
  // A single text is a list of one, and an absent field a list of none.
  Strings texts(const char* name) const;
  int64_t integer(const char* name, int64_t least, int64_t most = INT32_MAX - 1) const;
  double number(const char* name) const { return number_in(at(name), name); }
  double number_in(const Json& value, std::string_view name) const;
  bool is_on(const char* name) const;
  // Up to 8 sizes, whose product is at most 2^48.
  Extents extents(const char* name) const;
  // An empty one where the field is absent.
  const Json::object_t& object(const char* name) const;

  // An object that lies within this one.
  Fields nested(const Json& object, std::string_view owner) const {
    return {object, owner, where_, page_};
  }

  void allow_only(const Strings& allowed) const;
  [[noreturn]] void refuse(const std::string& cause, const std::string& remedy = "") const;

 private:
  [[noreturn]] void refuse_value(std::string_view name, const Json& value,
                                 std::string_view wanted) const;

  const Json& object_;
  std::string_view owner_;
  const Location& where_;
  std::string_view page_;
};

int64_t product(const Extents& extents);
// "[192, 0]"
std::string extents_text(const Extents& extents);

}  // namespace fp8check
