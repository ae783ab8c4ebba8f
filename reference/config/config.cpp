#include "config/config.h"

#include <algorithm>
#include <sstream>
#include <type_traits>

#include "base/error.h"

namespace reference {
namespace {

using Json = nlohmann::json;

// An empty text gives one empty word, which is then refused like any unknown one.
std::vector<std::string> words_of(const std::string& text) {
  std::vector<std::string> words;
  std::istringstream stream(text + "+");
  for (std::string word; std::getline(stream, word, '+');) words.push_back(word);
  return words;
}

template <typename Enum>
Enum value_named(const char* key, const std::string& word, const char* remedy) {
  const auto names = spellings(Enum{});
  const auto found = std::ranges::find(names, word);
  if (found == names.end()) fail(key, " cannot be '", word, "'; use ", remedy, listed(names));
  return static_cast<Enum>(found - names.begin());
}

// These throw Json::type_error for a value of another type.
template <typename Value>
void read_value(const char* key, const Json& json, Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    value = value_named<Value>(key, json, "one of:");
  } else {
    json.get_to(value);
    if (std::is_same_v<Value, int64_t> && !json.is_number_integer())
      fail(key, " is ", json.dump(), "; use a whole number");
  }
}

template <typename Enum>
void read_value(const char* key, const Json& json, Flags<Enum>& flags) {
  flags = json == "on" ? Flags<Enum>::all() : Flags<Enum>();
  if (json == "on" || json == "off") return;
  for (const std::string& word : words_of(json))
    flags.add(value_named<Enum>(key, word, "off, on, or any of these joined by +:"));
}

void read_value(const char* /*key*/, const Json& json, LayerNames& layers) {
  layers = LayerNames(json.get<std::string>());
}

template <typename Value>
Json json_of(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return name_of(value);
  } else {
    return value;
  }
}

template <typename Enum>
Json json_of(const Flags<Enum>& flags) {
  std::string text;
  for (size_t index = 0; index < spellings(Enum{}).size(); ++index) {
    const auto flag = static_cast<Enum>(index);
    if (flags.has(flag)) text.append(text.empty() ? "" : "+").append(name_of(flag));
  }
  return text.empty() ? "off" : flags == Flags<Enum>::all() ? "on" : text;
}

Json json_of(const LayerNames& layers) {
  return layers.text();
}

template <typename Value>
void check_value(const char* key, const Value& value, Limits limits, const Options& /*all*/) {
  if constexpr (std::is_same_v<Value, int64_t> || std::is_same_v<Value, double>) {
    if (limits.min && value < static_cast<Value>(*limits.min))
      fail(key, " is ", value, "; use at least ", *limits.min);
    if (limits.max && value > static_cast<Value>(*limits.max))
      fail(key, " is ", value, "; use at most ", *limits.max);
  }
}

bool selects_a_layer(const LayerNames& layers, const Options& options) {
  for (int64_t layer = 0; layer < options.layers; ++layer) {
    for (const char* part : kLinearLayers) {
      if (layers.matches(concat("layers.", layer, ".", part))) return true;
    }
  }
  return false;
}

void check_value(const char* key, const LayerNames& layers, Limits limits, const Options& all) {
  if (limits.one_name && layers.names().size() > 1)
    fail(key, " is '", layers.text(), "'; give one name, such as layers.1 or fc2");
  for (const std::string& name : layers.names()) {
    if (selects_a_layer(LayerNames(name), all)) continue;
    fail(key, " has '", name, "', which matches no linear layer; use off, on, or dotted parts of ",
         "layers.N.PART, with N below ", all.layers, " and PART one of:", listed(kLinearLayers));
  }
}

}  // namespace

LayerNames::LayerNames(std::string text) : text_(std::move(text)) {
  if (text_ != "on" && text_ != "off") names_ = words_of(text_);
}

bool LayerNames::matches(const std::string& module) const {
  return text_ == "on" || std::ranges::any_of(names_, [&](const std::string& name) {
           return ("." + module + ".").find("." + name + ".") != std::string::npos;
         });
}

bool Config::captures(int64_t step) const {
  return std::ranges::find(capture, step) != capture.end();
}

Config parse_config(const Json& object) {
  if (!object.is_object()) fail("the configuration must be one JSON object");
  Options options;
  const Json known = describe(options);
  for (const auto& entry : object.items()) {
    if (!known.contains(entry.key()))
      fail("there is no option '", entry.key(), "'; fp8check-reference --defaults prints them all");
  }
  for_each_option(options, [&](const char* key, auto& value, Limits limits) {
    const auto found = object.find(key);
    if (found == object.end()) return;
    try {
      read_value(key, *found, value);
    } catch (const Json::type_error&) {
      fail(key, " is ", found->dump(), ", which has the wrong type; give a value like ",
           json_of(value).dump());
    }
    check_value(key, value, limits, options);  // `layers` has been read before any names of layers
  });
  refuse_invalid(options);
  return {without_idle(options)};
}

Json describe(const Options& options) {
  Json object;
  for_each_option(
      options, [&](const char* key, const auto& value, Limits) { object[key] = json_of(value); });
  return object;
}

}  // namespace reference
